"""A formula as statements of a compiled language. A part that is needed twice gets a temporary."""

import re
import warnings
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ...data.derived import Elapsed
from ...rewriting.horner import as_computed
from ...trees.conditions import IF_ELSE, RELATIONS
from ...trees.graphs import Graph, Step, graph_of, power_of, steps_of
from ...trees.nodes import Column
from ...trees.text import ATOM, INFIX, SUM
from ..accuracy import dtype_name, rounded_up
from ..formula import Formula
from .code import derived_identifiers, holds_text, legend
from .languages import Code, Language

# A longer expression gets a temporary, which keeps lines short and brackets shallow.
_LONGEST_INLINE = 60


class Routine(NamedTuple):
    is_single: bool
    comments: list[str]
    texts: set[str]  # the arguments that hold text
    # For each derived input, its value and then the exceptions to that, as values with their conditions.
    derived: dict[str, list[tuple[str, str]]]
    temporaries: dict[str, str]
    result: str


def routine(model: Formula, kind: type[Language], name: str, names: dict[str, str], dtype: object) -> Routine:
    """`names` has the identifier of each variable."""
    dtype = _dtype_for(model, dtype)
    language, derived = kind(dtype), derived_identifiers(model.nodes, model.variables)
    texts = {key.column for key in derived if holds_text(key)}
    times = [
        f"{names[key.column]} is in seconds{' since 1970-01-01 UTC' if key.origin else ''}."
        for key in derived
        if isinstance(key, Elapsed)
    ]
    return Routine(
        language.is_single,
        [*_claims(model, names, dtype), *legend(names), *times],
        {names[column] for column in texts},
        {own: language.derived(key, names[key.column], key.column in texts) for key, own in derived.items()},
        *_statements(
            model, language, dict([*names.items(), *derived.items()]), _free_prefix([name, *names.values()])
        ),
    )


def _statements(
    model: Formula, language: Language, inputs: Mapping[str, str], prefix: str
) -> tuple[dict[str, str], str]:
    """The temporaries with their values, in order, and the result. `inputs` has each input's identifier."""
    graph = as_computed(graph_of(model.nodes))
    steps, reads = steps_of(graph), Counter[Graph]()
    for own in steps:
        for argument, count in zip(own.arguments, language.reads(own), strict=True):
            reads[argument] += count
    codes, conditions, temporaries = dict[Graph, Code](), dict[Graph, str](), dict[str, str]()

    def code_of(part: Graph) -> Code:
        if isinstance(part, Step):
            return codes[part]
        text = inputs[part.name] if isinstance(part, Column) else language.number(part)
        return Code(text, SUM if text.startswith("-") else ATOM)

    for own in steps:
        arguments = list(map(code_of, own.arguments))
        first, last = arguments[0], arguments[-1]
        if own.function in RELATIONS:
            relation = RELATIONS[own.function]
            if language.is_single and relation not in ("==", "!="):
                # Rounded to the nearest, a threshold could put the float beside it on the wrong side.
                is_up = relation in ("<", ">=")
                sides = _rounded(own.arguments[0], not is_up), _rounded(own.arguments[1], is_up)
                first, last = arguments = list(map(code_of, sides))
            conditions[own] = f"{first.text} {language.relations.get(relation, relation)} {last.text}"
        if own.name in INFIX:
            symbol, level = INFIX[own.name]
            # A factor's sign can stand in front of its product.
            is_signed_factor = level > SUM and isinstance(own.arguments[0], float) and first.level == SUM
            text = (first.text if is_signed_factor else first.within(level)) + symbol + last.within(level + 1)
            code = Code(text, SUM if is_signed_factor else level)
        elif own.name == "neg":
            code = Code(f"-{first.within(SUM + 1)}", SUM)
        elif own.name == "cbrt" and "cbrt" in language.calls:
            code = Code(language.call("cbrt", first.text))
        elif own.function is IF_ELSE.function:
            is_not_zero = f"{first.text} {language.relations.get('!=', '!=')} {language.number(0.0)}"
            condition = conditions.get(own.arguments[0], is_not_zero)
            code = Code(language.choice.format(condition, arguments[1].text, last.text))
        else:
            _, exponent = power_of(own) or (own, 0.5)
            is_whole = exponent.is_integer() and abs(exponent) < 2**31
            whole_power = language.whole_power(first, int(exponent)) if is_whole else None
            code = whole_power or language.applied(own.function, arguments)
        is_long = len(code.text) > _LONGEST_INLINE and own is not graph
        if is_long or (reads[own] > 1 and own not in conditions):
            name = f"{prefix}{len(temporaries) + 1}"
            temporaries[name], code = code.text, Code(name)
            conditions.pop(own, None)
        codes[own] = code
    return temporaries, code_of(graph).text


def _rounded(part: Graph, is_up: bool) -> Graph:
    """A number goes to the next float of single precision in that direction."""
    if (
        not isinstance(part, float)
        or (near := np.float32(part)).item() == part
        or (near.item() > part) == is_up
    ):
        return part
    return float(np.nextafter(near, np.float32(np.inf if is_up else -np.inf)))


def _free_prefix(taken: list[str]) -> str:
    """For the temporaries: "t", unless a name such as t1 is taken."""
    prefix = "t"
    while any(re.fullmatch(rf"{prefix}[0-9]+", name.lower()) for name in taken):
        prefix += "t"
    return prefix


def _dtype_for(model: Formula, dtype: object) -> str:
    """By default, the one in which an approximation's error was measured."""
    accuracy = model.training.accuracy
    name = dtype_name((accuracy.dtype if accuracy else "float64") if dtype is None else dtype)
    if accuracy and (accuracy.dtype, name) == ("float64", "float32"):
        warnings.warn(
            "This formula's error was measured in float64, and may be far larger in float32. "
            'Find one for single precision with approximate(..., dtype="float32").',
            stacklevel=5,
        )
    return name


def _claims(model: Formula, names: Mapping[str, str], dtype: str) -> list[str]:
    """Lines for a comment, on where an approximation holds and how well."""
    accuracy = model.training.accuracy
    if accuracy is None:
        return []
    domain = [f"  {low!r} <= {names[name]} <= {high!r}" for name, (low, high) in model.ranges.items()]
    is_unchecked = (accuracy.dtype, dtype) == ("float64", "float32")
    return [
        *(["An approximation for", *domain] if domain else []),
        f"Its {accuracy.name} is {rounded_up(accuracy.value)} in {accuracy.dtype} arithmetic.",
        f"That was measured on {accuracy.points:,} points, and is not proved.",
        *(["Its error in the float32 arithmetic of this code was not measured."] if is_unchecked else []),
    ]
