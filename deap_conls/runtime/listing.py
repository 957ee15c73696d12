"""Lists and names in what users read."""

from collections.abc import Collection, Iterable, Iterator
from itertools import count, islice


def first_few(items: Iterable[object], most: int = 10) -> str:
    """
    >>> first_few(range(5), 3)
    '0, 1, 2, ...'
    """
    shown = [str(item) for item in islice(items, most + 1)]
    return ", ".join([*shown[:most], "..."] if len(shown) > most else shown)


def unused_names(letter: str, taken: Collection[str]) -> Iterator[str]:
    """Numbered names that nobody could mistake for the `taken` ones.

    >>> list(islice(unused_names("c", ["x", "c7", "cc0"]), 2))
    ['ccc0', 'ccc1']
    """
    prefix = letter
    while any(name.startswith(prefix) and name[len(prefix) :].isdigit() for name in taken):
        prefix += letter
    return (f"{prefix}{number}" for number in count())
