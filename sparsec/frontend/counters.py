"""Gives a loop's counter a name that nothing else can have, so that it is an ordinary scalar to all that follows."""

from __future__ import annotations

from dataclasses import fields, replace
from typing import Any, TypeVar

from sparsec.diagnostics import error_at
from sparsec.frontend.syntax import Assignment, Call, Declaration, Fold, Iteration, Name
from sparsec.ir.naming import spelled

Syntax = TypeVar("Syntax")


def with_own_counter(loop: Iteration) -> Iteration:
    name = loop.counter.name
    return replace(loop, counter=_renamed(loop.counter, name), body=_renamed(loop.body, name))


def _renamed(tree: Syntax, name: str) -> Syntax:
    node: Any = tree
    match node:
        case tuple():
            node = tuple(_renamed(part, name) for part in node)
        case Name(span, used) if used == name:
            node = Name(span, f"{name}.for")
        case Fold() if node.binds(name):
            pass
        case Iteration(_, counter) if spelled(counter.name) == name:
            raise error_at(counter.span, f"{name} is already the counter of a loop around this one", "rename one")
        case Assignment(_, taken) | Declaration(taken) if taken.name == name and not _has_dimensions(node):
            raise error_at(taken.span, f"{name} is the loop's counter, so it cannot be assigned", "use another name")
        case Call(span, targets) if any(target.name == name for target in targets):
            raise error_at(span, f"{name} is the loop's counter, so it cannot be assigned", "use another name")
        case Declaration():
            node = replace(node, shape=_renamed(node.shape, name))
        case _ if type(node).__module__ == Name.__module__:
            node = replace(node, **{each.name: _renamed(getattr(node, each.name), name) for each in fields(node)})
    return node  # type: ignore[no-any-return]


def _has_dimensions(statement: Assignment | Declaration) -> bool:
    return bool(statement.shape if isinstance(statement, Declaration) else statement.target.subscripts)
