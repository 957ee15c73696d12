"""An approximation in a checkpoint. `docs/formats-and-limits.md` describes the fields."""

import base64
import time
from dataclasses import dataclass, field

import numpy as np

from ..runtime.checkpoint_file import SAVING_INTERVAL, CheckpointFile
from ..runtime.storage import Json, PathLike, damaged
from ..trees.nodes import Nodes
from ..trees.parsing import parse
from ..trees.text import format_tree
from .calls import Calls
from .goal import Goal, Points

# A stored value is checked by a call this near to its point, in unit coordinates, and must agree to the second share.
_PROBING_STEP, _AGREEMENT = 1e-12, 1e-6


@dataclass
class Stage:
    """What is known between two rounds of the search."""

    rounds: int = 0
    evaluations: int = 0
    seconds: float = 0.0
    seen: int = 0  # the number of the source's points
    rows: list[int] = field(default_factory=list)  # of those, the ones that are fitted
    formulas: list[Nodes] = field(default_factory=list)


class ApproximationFile(CheckpointFile):
    """Beside the search's state, it holds the last stage and every value of the function.

    Its `state` is that of the round that was under way, as the search expects.
    """

    def __init__(self, path: PathLike, identity: Json, goal: Goal, calls: Calls | None) -> None:
        super().__init__(path, identity)
        self.stage, self._calls, self._next_save = Stage(), calls, 0.0
        if not self.state:
            return
        if "approximation" not in self.state:
            raise ValueError(f"The checkpoint {self.path!r} is from a fit, and not from an approximation.")
        with damaged(path):
            own = self.state.pop("approximation")
            formulas = [tuple(parse(text, goal.domain.names, True)[0]) for text in own["formulas"]]
            self.stage = Stage(
                int(own["rounds"]),
                int(own["evaluations"]),
                float(own["seconds"]),
                int(own["seen"]),
                list(map(int, own["rows"])),
                formulas,
            )
            table = np.frombuffer(base64.b64decode(own["values"]), "<f8").reshape(
                -1, len(goal.domain.names) + 1
            )
        if calls is not None and len(table):
            self._refuse_another_function(calls, Points(table[:, :-1], table[:, -1]))
            calls.remember(Points(table[:, :-1], table[:, -1]))

    def _refuse_another_function(self, calls: Calls, known: Points) -> None:
        """No fingerprint of a function sees all that it depends on, so it is called once, beside a stored point."""
        domain, row = calls.domain, min(5, len(known.y) - 1)
        point = known.X[row] + _PROBING_STEP * (domain.box.mean(axis=1) - known.X[row] * (1 + _PROBING_STEP))
        value, stored = next(calls.at(point[None])), known.y[row]
        if abs(value - stored) > _AGREEMENT * max(abs(stored), float(np.median(np.abs(known.y)))):
            raise ValueError(
                f"The checkpoint {self.path!r} is from another function, which was {stored:.8g} at "
                f"{domain.place(known.X[row])}, where this one is {value:.8g}. Name a new file."
            )

    def save(self, state: Json) -> None:
        self.state, stage = state, self.stage
        values = np.column_stack(self._calls.known) if self._calls else np.empty(0)
        own = vars(stage) | {
            "formulas": [format_tree(tree, spell_pi=False) for tree in stage.formulas],
            "values": base64.b64encode(values.astype("<f8").tobytes()).decode(),
        }
        super().save(state | {"approximation": own})
        self._next_save = time.monotonic() + SAVING_INTERVAL

    def save_stage(self, stage: Stage) -> None:
        self.stage = stage
        self.save({})

    def save_values(self, is_due: bool = False) -> None:
        if is_due or time.monotonic() >= self._next_save:
            self.save(self.state)
