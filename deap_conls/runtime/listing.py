"""Lists in messages."""

from collections.abc import Iterable
from itertools import islice


def first_few(items: Iterable[object], most: int = 10) -> str:
    """
    >>> first_few(range(5), 3)
    '0, 1, 2, ...'
    """
    shown = [str(item) for item in islice(items, most + 1)]
    return ", ".join([*shown[:most], "..."] if len(shown) > most else shown)
