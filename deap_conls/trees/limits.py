"""Limits on what may stand beneath a function."""

from collections.abc import Mapping, Sequence

from .functions import Function, find_function
from .nodes import Limits, Node, Variable, subtree_end

NestingLimits = Mapping[str, Mapping[str, int]]
ArgumentLimits = Mapping[str, int | str | None | Sequence[int | str | None]]


def limits_for(function: Function, nesting: NestingLimits, arguments: ArgumentLimits) -> Limits | None:
    """Check the user's two mappings, and take from them what concerns `function`."""
    if function.name not in nesting and function.name not in arguments:
        return None
    inner = nesting.get(function.name, {})
    if not isinstance(inner, Mapping) or not all(_is_count(n, 0) for n in inner.values()):
        raise ValueError(f"nesting_limits[{function.name!r}] must look like {{'sin': 0}}.")
    given = arguments.get(function.name)
    each = (
        (given,) * function.arity
        if isinstance(given, str) or not isinstance(given, Sequence)
        else tuple(given)
    )
    if len(each) != function.arity or not all(n in (None, "constant") or _is_count(n, 1) for n in each):
        raise ValueError(
            f"argument_limits[{function.name!r}] needs, for each of {function.arity} argument(s), "
            f"a number of nodes, 'constant' or None; got {given!r}."
        )
    return Limits(tuple((find_function(name).name, n) for name, n in inner.items()), each)


def _is_count(value: object, least: int) -> bool:
    return isinstance(value, int) and value >= least


def first_breach(tree: Sequence[Node]) -> tuple[int, str] | None:
    """Where a limit is first broken, and its kind: "nesting", "length" or "constant"."""
    for position, node in enumerate(tree):
        limits = getattr(node, "limits", None)
        if limits is None:
            continue
        start = position + 1
        for allowed in limits.arguments:
            end = subtree_end(tree, start)
            if allowed == "constant":
                if end - start > 1 or isinstance(tree[start], Variable):
                    return start, "constant"
            elif allowed is not None and end - start > allowed:
                return start, "length"
            for name, most in limits.nesting:
                pending = [0]
                for inner in range(start, end):
                    count = pending.pop()
                    if tree[inner].arity and tree[inner].name == name:
                        count += 1
                    if count > most:
                        return inner, "nesting"
                    pending += [count] * tree[inner].arity
            start = end
    return None
