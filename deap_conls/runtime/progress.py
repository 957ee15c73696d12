"""The progress bar."""

import time
from collections.abc import Callable

from tqdm import tqdm

_REFRESH_SECONDS = 0.5


class Progress:
    """Shows the share of the budget used, and a description that is computed only when shown."""

    def __init__(self, enabled: bool, bounded: bool) -> None:
        layout = "{percentage:3.0f}%|{bar:10}| {elapsed} {desc}" if bounded else "{elapsed} {desc}"
        self._bar = tqdm(total=1.0, bar_format=layout, dynamic_ncols=True) if enabled else None
        self._shown = -_REFRESH_SECONDS

    def show(self, share: float, describe: Callable[[], str], now: bool = False) -> None:
        if self._bar is not None and (now or time.monotonic() - self._shown >= _REFRESH_SECONDS):
            self._bar.n = min(share, 1.0)
            self._bar.set_description_str(describe()[:150])
            self._shown = time.monotonic()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
