"""What to say about a call of something that is no function: an equivalent, a real misspelling, or the whole list."""

from __future__ import annotations

from sparsec.frontend.syntax import ARITIES, TYPES

_FUNCTIONS = [name for name in ARITIES if name not in TYPES]
_REDUCTIONS = ["sum", "prod", "min", "max", "any", "all", "argmin", "argmax", "topk"]
_NAMESAKES = {
    "abs": "fabs absolute",
    "ceil": "ceiling",
    "conj": "conjugate",
    "floordiv": "floor_divide",
    "imag": "im",
    "log": "ln",
    "max": "maximum amax",
    "min": "minimum amin",
    "mod": "remainder modulo",
    "pow": "power powf float_power",
    "prod": "product",
    "real": "re",
    "sigmoid": "expit logistic",
    "sign": "sgn signum",
}
_RENAMED = {other: name for name, others in _NAMESAKES.items() for other in others.split()}
_FORMULAS = {
    "tan": "sin(x) / cos(x)",
    "sinh": "(expm1(x) - expm1(-x)) / 2",
    "cosh": "(exp(x) + exp(-x)) / 2",
    "atanh arctanh": "(log1p(x) - log1p(-x)) / 2",
    "log2": "log(x) / log(2)",
    "log10": "log(x) / log(10)",
    "exp2": "2 ** x",
    "exp10": "10 ** x",
    "square sqr": "x ** 2",
    "rsqrt": "1 / sqrt(x)",
    "cbrt": "sign(x) * abs(x) ** (1 / 3)",
    "reciprocal": "1 / x",
    "hypot": "abs(x + 1j * y)",
    "angle": "imag(log(z))",
    "atan2 arctan2": "imag(log(x + 1j * y))",
    "atan arctan": "imag(log(1 + 1j * x))",
    "erfc": "1 - erf(x)",
    "round rint": "floor(x + 0.5), which takes halves up",
    "trunc fix": "sign(x) * floor(abs(x))",
    "clip clamp": "min(max(x, low), high)",
    "isinf": "abs(x) == inf",
    "isfinite": "abs(x) < inf",
    "logit": "log(x / (1 - x))",
    "softplus": "relu(x) + log1p(exp(-abs(x)))",
    "silu swish": "x * sigmoid(x)",
    "gelu": "x * (1 + erf(x / sqrt(2))) / 2",
    "softmax": "exp(x[i] - m) / sum(j: exp(x[j] - m)), after m = max(j: x[j])",
    "mean average avg": "sum(j: x[j]) / N",
    "dot inner": "sum(j: x[j] * y[j])",
    "matmul": "C[i, j] = A[i, k] * B[k, j]",
    "transpose": "B[j, i] = A[i, j]",
    "norm": "sqrt(sum(j: abs(x[j]) ** 2))",
    "cumsum": "y[i] = sum(j: x[j] where j <= i)",
    "count count_nonzero": "sum(j: 1 where x[j])",
}
_EQUIVALENTS = {name: formula for names, formula in _FORMULAS.items() for name in names.split()}
_OTHERS = {"asin", "acos", "sinc", "cis", "cot", "erfi", "expi", "expn", "exp1", "logb", "logn", "sort", "flip"}
_OTHERS |= {"elu", "selu", "celu", "prelu", "relu6", "fmin", "fmax", "fmod", "modf", "mode", "isqrt", "cell", "read"}
"""Functions of other libraries, which are a letter from one of these and mean something else."""


def hint_for_function(name: str) -> str | None:
    """None if nothing here is what the name can have meant."""
    lowered, known = name.lower(), [*_FUNCTIONS, *_REDUCTIONS]
    if lowered in _EQUIVALENTS:
        return f"write {_EQUIVALENTS[lowered]}"
    plain = _RENAMED.get(lowered, lowered.replace("_", ""))
    if plain in known:
        return f"write {plain}(...)"
    near = {each for each in known if _is_a_slip(plain, each)}
    return f"did you mean {near.pop()}?" if len(near) == 1 and plain not in _OTHERS and len(name) > 2 else None


def all_functions() -> str:
    return f"the functions are {', '.join(_FUNCTIONS)}; the reductions are {', '.join(_REDUCTIONS)}"


def _is_a_slip(typed: str, meant: str) -> bool:
    """Two letters are swapped, or one is doubled. In a longer word, one may also be missing, added or wrong."""
    places = range(len(meant))
    if any(typed in (meant[:n] + meant[n : n + 2][::-1] + meant[n + 2 :], meant[: n + 1] + meant[n:]) for n in places):
        return True
    shorter, wanted = ([word[:n] + word[n + 1 :] for n in range(len(word))] for word in (typed, meant))
    is_replaced = len(typed) == len(meant) > 4 and any(map(str.__eq__, shorter, wanted))
    return len(meant) > 3 and (typed in wanted or meant in shorter or is_replaced)
