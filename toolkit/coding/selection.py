"""Choosing among a reply's statements: the function that the model finally gave, and all that it needs."""

import ast
import builtins
import sys
from collections.abc import Sequence, Set

from .scanning import Statement
from .syntax import DEFINITIONS, called_names

_DYNAMIC = {"eval", "exec", "globals"}


def definitions_of(name: str, statements: Sequence[Statement]) -> list[Statement]:
    """Return the statements that define a name in earnest: functions if there are any, else anything that binds it."""
    binding = [each for each in statements if name in each.binds]
    functions = [each for each in binding if each.is_definition and not each.is_placeholder]
    others = [each for each in binding if not each.is_definition and name not in each.needs and _is_callable(each)]
    return functions or others


def needed_by(
    entry: Statement, name: str, statements: Sequence[Statement], wanted: Set[str], given: set[str]
) -> list[Statement]:
    """Return the entry point's definition and what it needs, in order. What is left is drafts and demo code.

    `wanted` is the names that the tests look for, and `given` those that the prompt defines.
    """
    position = statements.index(entry)
    sound = given.union(*(each.binds for each in statements if each.is_definition and not _is_hollow(each)))
    known = given.union(dir(builtins), *(each.binds for each in statements[:position]))
    known_here = known.union(*(each.binds for each in statements if each.block == entry.block))
    usable = {}
    for index, each in enumerate(statements):
        if each is entry or (_is_hollow(each) and each.binds <= sound) or _is_demo(each, name):
            continue
        later, here = index > position, each.block == entry.block
        if name in each.binds and not (later and here and name in each.needs and not each.is_definition):
            continue  # only a wrapping such as `f = cache(f)` may bind the name again
        touched = _touched(each) | _filled(each, statements)
        if later and not each.is_definition and not each.is_import:  # a demo's variables may reuse any name
            touched -= (known if each.binds else set()) - {name} if here else known_here
        usable[each] = touched
    kept, needs = {entry}, entry.needs | wanted | {name}
    while more := [each for each, touched in usable.items() if each not in kept and _is_needed(each, touched, needs)]:
        kept.update(more)
        needs = needs.union(*(each.needs for each in more))
    return [each for each in statements if each in kept]


def _is_needed(statement: Statement, touched: Set[str], needs: Set[str]) -> bool:
    if statement.is_import and ("*" in touched or "__future__" in statement.text):
        return True
    if needs & _DYNAMIC and statement.node and (statement.is_import or statement.is_definition):
        return True
    return bool(touched & needs) or statement.text.startswith(("sys.set", "setrecursionlimit(", "getcontext()."))


def _is_hollow(statement: Statement) -> bool:
    return statement.node is None or statement.is_placeholder


def _is_callable(statement: Statement) -> bool:
    """Tell `total = lambda ...` from a body's `total = 0`, and from a demo's import of the solution."""
    node = statement.node
    if isinstance(node, ast.Assign | ast.AnnAssign):
        return isinstance(node.value, ast.Lambda | ast.Name | ast.Attribute) or "partial(" in statement.text
    if isinstance(node, ast.ImportFrom):
        return (node.module or "").partition(".")[0] in sys.stdlib_module_names
    return isinstance(node, ast.If | ast.Try) and any(isinstance(each, DEFINITIONS) for each in node.body)


def _is_demo(statement: Statement, name: str) -> bool:
    node = statement.node
    if node is None or statement.is_definition:
        return False
    guarded = isinstance(node, ast.If) and "__name__" in statement.needs
    if isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(node.value, ast.Lambda):
        return False
    return guarded or isinstance(node, ast.Assert) or bool({name, "input"} & set(called_names([node])))


def _touched(statement: Statement) -> set[str]:
    """Return the names that a statement binds or changes, as `table[0] = 1` and `@show.register` do."""
    node, names = statement.node, set(statement.binds)
    if node is None:
        return names
    changed: list[ast.expr] = []
    if isinstance(node, DEFINITIONS):
        changed = [each for each in node.decorator_list if ".register" in ast.unparse(each)]
    else:
        for each in ast.walk(node):
            if isinstance(each, ast.Expr) and isinstance(call := each.value, ast.Call):
                changed += [call.func] if isinstance(call.func, ast.Attribute) else []
            elif isinstance(each, ast.Subscript | ast.Attribute) and isinstance(each.ctx, ast.Store):
                changed.append(each)
    for each in changed:
        while isinstance(each, ast.Attribute | ast.Subscript | ast.Call):
            each = each.func if isinstance(each, ast.Call) else each.value
        names |= {each.id} if isinstance(each, ast.Name) else set()
    return names


def _filled(statement: Statement, statements: Sequence[Statement]) -> set[str]:
    """Return the variables that a helper may fill in when it is called for its effect, as in `sieve()`."""
    node = statement.node
    if (
        not isinstance(node, ast.Expr)
        or not isinstance(node.value, ast.Call)
        or not isinstance(node.value.func, ast.Name)
    ):
        return set()
    helpers = [each for each in statements if each.is_definition and node.value.func.id in each.binds]
    if not helpers or helpers[-1].needs & {"print", "input"}:
        return set()
    code = set(dir(builtins)).union(*(each.binds for each in statements if each.is_definition or each.is_import))
    return (statement.needs | helpers[-1].needs) - code
