"""The reference evaluator: what a spec means, in NumPy and SciPy. It shares only the front end with the compiler."""

from sparsec.reference.comparison import Expected, Verdict, compare, expect
from sparsec.reference.programs import evaluate

__all__ = ["Expected", "Verdict", "compare", "evaluate", "expect"]
