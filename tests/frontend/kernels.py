"""Short ways to write a kernel and to look at what the front end makes of it."""

from sparsec.diagnostics import Source
from sparsec.frontend import parse
from sparsec.ir.printer import format_node
from sparsec.reference import evaluate


def program(signature, body, **sizes):
    return parse(Source("k.spec", f"kernel k{signature} {{\n  {body}\n}}\n"), sizes=sizes)


def last_statement(signature, body):
    return format_node(program(signature, body).steps[-1]).strip()


def expected(signature, body, **inputs):
    """What the reference expects of the first result."""
    return next(iter(evaluate(program(signature, body), inputs).values()))


def result(signature, body, **inputs):
    value = expected(signature, body, **inputs).value
    return value.toarray() if hasattr(value, "toarray") else value
