"""Whose weights a term uses, read from its source. Trial rows would miss what a branch hides."""

import ast
import inspect
import textwrap
from functools import cache

from cfnumba.errors import ParameterError
from cfnumba.models.koren.driver.interface import AnyTerm, ItemSum, Term, UserVector

Roles = tuple[str | None, ...]
"""For each argument or index: "users" for the rating's u, "items" for its i, "row", or None."""

_SIDES = "users", "items"


@cache
def keeps_to_its_own(kind: type) -> bool:
    """Whether it surely uses no other user's or item's weights. Where in doubt, False."""
    hooks: dict[str, Roles]
    if issubclass(kind, Term):
        hooks = dict.fromkeys(("score", "update"), (*_SIDES, "row"))
    else:
        side = "users" if issubclass(kind, UserVector) else "items"
        hooks = dict.fromkeys(("vector", "update"), (side, "row"))
    if issubclass(kind, ItemSum):
        hooks["rule"] = ()
    return False not in [_method_keeps(kind, name, roles) for name, roles in hooks.items()]


def _method_keeps(kind: type[AnyTerm], name: str, given: Roles) -> bool:
    """Every use of `self` must be one that is known to be safe."""
    try:
        method = ast.parse(textwrap.dedent(inspect.getsource(getattr(kind, name)))).body[0]
    except (OSError, TypeError, SyntaxError):
        return False
    if not isinstance(method, ast.FunctionDef) or not method.args.args:
        return False
    self, *arguments = (each.arg for each in method.args.args)
    nodes = [node for statement in method.body for node in ast.walk(statement)]
    parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
    names = [node for node in nodes if isinstance(node, ast.Name)]
    rebound = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    rebound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    roles = {k: role for k, role in zip(arguments, given, strict=False) if k not in rebound}

    def roles_of(expressions: list[ast.expr]) -> Roles:
        return tuple(roles.get(e.id) if isinstance(e, ast.Name) else None for e in expressions)

    def is_safe(attribute: ast.AST) -> bool:
        if not isinstance(attribute, ast.Attribute):
            return False
        field, weights = attribute.attr, kind.declared_weights()
        match parents[attribute]:
            case ast.Call(callee, passed) if callee is attribute:
                return field != name and _method_keeps(kind, field, roles_of(passed))
            case ast.Subscript(array, index, action) if array is attribute:
                indices = roles_of(index.elts if isinstance(index, ast.Tuple) else [index])
                if field in weights:
                    return _is_own(kind, field, indices)
                return isinstance(action, ast.Load) or indices[0] is not None
            case ast.Attribute(attr="shape"):
                return True
        return field not in weights

    return False not in [is_safe(parents[node]) for node in names if node.id == self]


def _is_own(kind: type[AnyTerm], field: str, indices: Roles) -> bool:
    """u and i are places on a first axis, which training rearranges, and on no other."""
    axes = kind.declared_weights()[field].axes
    first, *later = indices
    is_misplaced = first is not None and first != axes[0] and {first, axes[0]} & set(_SIDES)
    if is_misplaced or set(later) & set(_SIDES):
        raise ParameterError(
            f"{kind.__name__} indexes {field} wrongly for its axes {axes}. u fits only a first "
            'axis "users", and i only a first axis "items".'
        )
    return axes[0] not in _SIDES or first == axes[0]
