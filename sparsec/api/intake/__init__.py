"""Take in operands on the host with native, threaded kernels."""

from sparsec.api.intake.intake import Intake
from sparsec.api.intake.sharing import Sharing

__all__ = ["Intake", "Sharing"]
