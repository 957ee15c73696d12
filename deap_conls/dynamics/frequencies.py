"""The parameters that set the frequency of a forcing, and the frequencies that the measurements show."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import sympy

from ..fitting.forms.periodogram import strongest_waves
from .equations import Equations
from .series import Series

_PEAKS = 2  # of each spectrum


class Frequency(NamedTuple):
    """A wave's angular frequency is this factor times this power of a parameter, as in `sin(2*pi*t/period)`."""

    place: int  # among the parameters
    factor: float
    power: float

    def value_for(self, angular_frequency: float) -> float:
        return (angular_frequency / self.factor) ** (1 / self.power)


def frequencies_in(equations: Equations) -> list[Frequency]:
    time = equations.symbols[equations.layout.time]
    places = {equations.symbols[name]: k for k, name in enumerate(equations.parameters)}
    found = set()
    for part in (*equations.rates, *equations.readings):
        for wave in part.atoms(sympy.sin, sympy.cos):
            speed = wave.args[0].diff(time)
            if len(speed.free_symbols) == 1 and (symbol := speed.free_symbols.pop()) in places:
                factor, power = speed.as_coeff_exponent(symbol)
                if factor.is_number and power:
                    found.add(Frequency(places[symbol], abs(float(factor)), float(power)))
    return sorted(found)


def strongest_frequencies(runs: Sequence[Series]) -> list[float]:
    """Angular ones: the highest peaks in the spectra of the longest run's quantities, and in those of their changes."""
    run, found = max(runs, key=lambda run: len(run.times)), list[float]()
    for column in run.states.T:
        times, values = run.times[~np.isnan(column)], column[~np.isnan(column)]
        if len(times) > 2:
            # A transient or a trend hides a weak wave among the values, and noise hides a slow one among the changes.
            waves = strongest_waves(times, values, _PEAKS) + strongest_waves(
                times[1:], np.diff(values), _PEAKS
            )
            found += [frequency for frequency, _ in waves]
    return found
