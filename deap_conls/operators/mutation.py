"""Mutations that change a tree's structure, and their mixture with the shakers."""

from collections.abc import Callable, Mapping

from ..runtime.checks import check_choice
from ..trees.limits import first_breach
from ..trees.nodes import Node, PrimitiveSet, Tree, levels, subtree_end
from ..trees.randomness import generator
from .creation import grow, random_length
from .crossover import TRIES
from .grammar import Grammar, draw, grammar_of
from .shaking import mutFullTreeShaker, mutOnePointShaker

# Given a site, proposes the end of the span to replace and its new nodes, or None.
Proposal = Callable[[int], tuple[int, list[Node]] | None]


def _random_site(tree: Tree) -> int:
    """A uniform child of a uniform parent. The root counts as the only child of one more parent."""
    random = generator().random
    parents = [i for i, node in enumerate(tree) if node.arity]
    choice = int(random() * (len(parents) + 1))
    if choice == len(parents):
        return 0
    site = parents[choice] + 1
    for _ in range(int(random() * tree[site - 1].arity)):
        site = subtree_end(tree, site)
    return site


def mutate_somewhere(individual: Tree, grammar: Grammar, propose: Proposal) -> tuple[Tree]:
    """Apply the first proposal that keeps the limits on nesting and arguments."""
    for _ in range(TRIES):
        site = _random_site(individual)
        if proposal := propose(site):
            end, nodes = proposal
            if not (grammar.has_limits and first_breach(individual[:site] + nodes + individual[end:])):
                list.__setitem__(individual, slice(site, end), nodes)
                break
    return (individual,)


def mutChangeSymbol(individual: Tree, pset: PrimitiveSet) -> tuple[Tree]:
    """Give one random node another symbol with the same number of arguments.

    A constant becomes a variable, and a variable becomes a constant.

    Parameters
    ----------
    individual
        The tree, which is changed in place and returned as the only item of a tuple.
    pset
        The primitive set from which the symbol is drawn.
    """
    grammar = grammar_of(pset)

    def propose(site: int) -> tuple[int, list[Node]] | None:
        name, arity = grammar.name_of(individual[site]), individual[site].arity
        others = [s for s in grammar.by_name.values() if s.arity == arity and s.name != name]
        return (site + 1, [draw(others).make()]) if others else None

    return mutate_somewhere(individual, grammar, propose)


def mutRemoveBranch(individual: Tree, pset: PrimitiveSet) -> tuple[Tree]:
    """Replace one random subtree with a new leaf.

    Parameters
    ----------
    individual
        The tree, which is changed in place and returned as the only item of a tuple.
    pset
        The primitive set from which the leaf is drawn.
    """
    grammar = grammar_of(pset)
    return mutate_somewhere(
        individual, grammar, lambda site: (subtree_end(individual, site), [draw(grammar.leaves).make()])
    )


def mutReplaceBranch(
    individual: Tree, pset: PrimitiveSet, max_length: int = 50, max_depth: int = 10
) -> tuple[Tree]:
    """Replace one random subtree with a new random one, which has another symbol at its root.

    Parameters
    ----------
    individual
        The tree, which is changed in place and returned as the only item of a tuple.
    pset
        The primitive set from which the subtree is drawn, as by `genPTC2`.
    max_length, max_depth
        The limits on the whole tree, as for `genPTC2`.
    """
    grammar = grammar_of(pset)

    def propose(site: int) -> tuple[int, list[Node]] | None:
        end, name = subtree_end(individual, site), grammar.name_of(individual[site])
        room = max(1, max_length - len(individual) + end - site)
        depth = max(1, max_depth - levels(individual[: site + 1])[-1] + 1)
        symbols = [
            s for s in grammar.by_name.values() if s.name != name and s.arity < (room if depth > 1 else 1)
        ]
        if not symbols:
            return None
        top = draw(symbols)
        if not top.arity:
            return end, [top.make()]
        return end, grow(grammar, random_length(grammar, top.arity + 1, room, depth), depth, top)

    return mutate_somewhere(individual, grammar, propose)


def _insert_node(individual: Tree, pset: PrimitiveSet, max_length: int, max_depth: int) -> tuple[Tree]:
    """Put a function over one subtree, with new leaves as its other arguments."""
    grammar = grammar_of(pset)

    def propose(site: int) -> tuple[int, list[Node]] | None:
        end = subtree_end(individual, site)
        symbols = [s for s in grammar.functions if len(individual) + s.arity <= max_length]
        if not symbols or max(levels(individual)[site:end]) >= max_depth:
            return None
        top = draw(symbols)
        arguments = [[draw(grammar.leaves).make()] for _ in range(top.arity - 1)]
        arguments.insert(
            generator().randrange(top.arity) if generator().random() < 0.4 else 0, individual[site:end]
        )
        return end, [top.make(), *(node for argument in arguments for node in argument)]

    return mutate_somewhere(individual, grammar, propose)


def _delete_node(individual: Tree, pset: PrimitiveSet) -> tuple[Tree]:
    """Replace one function with one of its arguments."""

    def propose(site: int) -> tuple[int, list[Node]] | None:
        if not individual[site].arity:
            return None
        start = site + 1
        for _ in range(generator().randrange(individual[site].arity)):
            start = subtree_end(individual, start)
        return subtree_end(individual, site), individual[start : subtree_end(individual, start)]

    return mutate_somewhere(individual, grammar_of(pset), propose)


_IN_PLACE: dict[str, Callable[..., tuple[Tree]]] = {
    "one_point_shaker": mutOnePointShaker,
    "full_tree_shaker": mutFullTreeShaker,
    "change_symbol": mutChangeSymbol,
    "remove_branch": mutRemoveBranch,
    "delete_node": _delete_node,
}
_GROWING: dict[str, Callable[..., tuple[Tree]]] = {
    "replace_branch": mutReplaceBranch,
    "insert_node": _insert_node,
}
_THESIS_MUTATIONS = (
    "one_point_shaker",
    "full_tree_shaker",
    "change_symbol",
    "remove_branch",
    "replace_branch",
)


def mutMixed(
    individual: Tree,
    pset: PrimitiveSet,
    max_length: int = 50,
    max_depth: int = 10,
    frequencies: Mapping[str, float] | None = None,
) -> tuple[Tree]:
    """Apply one of several mutations, chosen at random.

    Parameters
    ----------
    individual
        The tree, which is changed in place and returned as the only item of a tuple.
    pset, max_length, max_depth
        As for `mutReplaceBranch`.
    frequencies
        The relative frequency of each mutation by name, where those that you leave out are not used. By
        default the five of the thesis are equally likely: `"one_point_shaker"`, `"full_tree_shaker"`,
        `"change_symbol"`, `"remove_branch"` and `"replace_branch"`. There are two more: `"insert_node"` puts
        a function over a subtree, and `"delete_node"` replaces a function with one of its arguments.
    """
    if frequencies is None:
        name = generator().choice(_THESIS_MUTATIONS)
    else:
        (name,) = generator().choices(list(frequencies), list(frequencies.values()))
    if name in _IN_PLACE:
        return _IN_PLACE[name](individual, pset)
    check_choice("mutation", name, _IN_PLACE | _GROWING)
    return _GROWING[name](individual, pset, max_length, max_depth)
