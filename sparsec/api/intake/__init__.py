"""Take in operands on the host with native, threaded kernels."""

from sparsec.api.intake.intake import Intake

__all__ = ["Intake"]
