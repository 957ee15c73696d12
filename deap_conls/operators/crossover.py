"""Subtree crossover that picks only cuts that fit."""

from ..engine.cuts import choose_cuts
from ..trees.encoding import pack_record
from ..trees.limits import first_breach
from ..trees.nodes import Tree
from ..trees.randomness import generator

# Limits on length and depth never need a second try. Those on nesting and arguments can.
TRIES = 20


def _records(tree: Tree) -> bytes:
    try:
        return b"".join([node.packed for node in tree])
    except AttributeError:
        return b"".join(
            [getattr(node, "packed", None) or pack_record(0, node.arity, 0, 0, 0) for node in tree]
        )


def cxSubtree(
    ind1: Tree, ind2: Tree, max_length: int = 50, max_depth: int = 10, internal_probability: float = 0.9
) -> tuple[Tree, Tree]:
    """Cross two trees, by replacing a subtree of each with a subtree of the other.

    Only cuts that keep the limits are drawn. The two children are drawn independently, so each is the result
    of the thesis's crossover with one child.

    Parameters
    ----------
    ind1, ind2
        The two trees, which are changed in place and returned.
    max_length, max_depth
        The limits on each child, as for `genPTC2`.
    internal_probability
        The probability that a cut falls on a function, and not on a leaf.
    """
    random = generator().random
    first, second = _records(ind1), _records(ind2)
    one, two = list(ind1), list(ind2)
    waiting = [(0, ind1, one, two)] if ind1 is ind2 else [(0, ind1, one, two), (1, ind2, two, one)]
    for _ in range(TRIES):
        *cuts, has_limits = choose_cuts(
            first, second, max_length, max_depth, internal_probability, random(), random(), random(), random()
        )
        failed = []
        for graft in waiting:
            side, child, receiver, donor = graft
            start, end, donor_start, donor_end = cuts[side]
            branch = donor[donor_start:donor_end]
            if has_limits and first_breach(receiver[:start] + branch + receiver[end:]):
                failed.append(graft)
            else:
                list.__setitem__(child, slice(start, end), branch)
        if not failed:
            break
        waiting = failed
    return ind1, ind2
