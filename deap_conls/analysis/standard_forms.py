"""The curves that people cite, as formulas in x with their usual parameter names."""

import math
from collections.abc import Callable, Collection, Mapping
from types import MappingProxyType

from ..data.names import split_unit
from ..runtime.listing import first_few
from ..trees.building import renamed
from ..trees.parsing import parse
from ..trees.text import as_written, format_tree

# Of two names for one family of curves, a summary gives the parameters of the first.
forms: Mapping[str, str] = MappingProxyType(
    {
        "linear": "intercept + slope*x",
        "quadratic": "a + b*x + c*x**2",
        "power_law": "a*x**b",
        "logarithmic": "a + b*log(x)",
        # Doses, enzymes and adsorption
        "michaelis_menten": "Vmax*x/(Km + x)",
        "substrate_inhibition": "Vmax*x/(Km + x + x**2/Ki)",
        "hill": "Emax*x**n/(EC50**n + x**n)",
        "hill_inhibition": "E0/(1 + (x/IC50)**n)",
        "four_parameter_logistic": "Einf + (E0 - Einf)/(1 + (x/EC50)**n)",
        "langmuir": "qmax*K*x/(1 + K*x)",
        "freundlich": "KF*x**(1/n)",
        # Growth and decay
        "exponential_decay": "A*exp(-k*x)",
        "exponential_growth": "A*exp(r*x)",
        "exponential_rise": "A*(1 - exp(-k*x))",
        "decay_to_plateau": "plateau + (y0 - plateau)*exp(-k*x)",
        "biexponential": "A1*exp(-k1*x) + A2*exp(-k2*x)",
        "stretched_exponential": "A*exp(-(x/tau)**beta)",
        "bateman": "A*(exp(-ke*x) - exp(-ka*x))",
        "logistic": "K/(1 + exp(-r*(x - xmid)))",
        "boltzmann": "A2 + (A1 - A2)/(1 + exp((x - x50)/width))",
        "gompertz": "A*exp(-exp(-k*(x - xi)))",
        "weibull": "A*(1 - exp(-(x/scale)**shape))",
        "von_bertalanffy": "Linf*(1 - exp(-K*(x - t0)))",
        "ricker": "a*x*exp(-b*x)",
        # Temperatures in kelvin, and Ea in J/mol
        "arrhenius": "A*exp(-Ea/(8.314462618*x))",
        "antoine": "10**(A - B/(C + x))",
        # Peaks and waves
        "gaussian": "A*exp(-(x - mu)**2/(2*sigma**2))",
        "lorentzian": "A/(1 + ((x - center)/gamma)**2)",
        "sine": "offset + A*sin(omega*x + phi)",
        "damped_sine": "A*exp(-k*x)*sin(omega*x + phi)",
        # Flow
        "herschel_bulkley": "tau0 + K*x**n",
    }
)


def _wave(A: float, omega: float, phi: float) -> tuple[float, float, float]:
    phi = (phi if omega > 0 else -phi) + math.pi * (A * omega < 0)
    return abs(A), abs(omega), math.remainder(phi, math.tau)


def _damped_wave(A: float, k: float, omega: float, phi: float) -> tuple[float, ...]:
    A, omega, phi = _wave(A, omega, phi)
    return A, k, omega, phi


# Where several sets of parameters give one curve, these turn any of them into the set that people cite.
CONVENTIONS: Mapping[str, Callable[..., tuple[float, ...]]] = {
    forms["four_parameter_logistic"]: lambda a, b, EC50, n: (a, b, EC50, n) if n > 0 else (b, a, EC50, -n),
    forms["boltzmann"]: lambda a, b, x50, width: (a, b, x50, width) if width > 0 else (b, a, x50, -width),
    forms["biexponential"]: lambda A1, k1, A2, k2: (A1, k1, A2, k2) if k1 > k2 else (A2, k2, A1, k1),
    forms["bateman"]: lambda A, ke, ka: (A, ke, ka) if ka > ke else (-A, ka, ke),
    forms["gaussian"]: lambda A, mu, sigma: (A, mu, abs(sigma)),
    forms["lorentzian"]: lambda A, center, gamma: (A, center, abs(gamma)),
    forms["sine"]: lambda offset, *wave: (offset, *_wave(*wave)),
    forms["damped_sine"]: _damped_wave,
}


def on_the_input(formula: str, columns: Collection[str], others: Collection[str | None] = ()) -> str:
    """The formula with the table's one input in place of x, if it names no column. `others` are columns such as a group.

    A standard form names none but x, so a parameter that is called like a column gets an underscore.
    """
    nodes, names = parse(formula)
    taken = {*columns, *(split_unit(column)[0] for column in columns)}
    is_standard = formula in forms.values()
    if "x" not in names or (not is_standard and taken.intersection(names)):
        return formula
    changes = {name: f"{name}_" for name in names if name in taken and name != "x"}
    inputs = [column for column in columns if column not in others] or list(columns)[:1]
    if "x" not in taken and len(inputs) == 1:
        changes["x"] = inputs[0]
    elif "x" not in taken and is_standard:
        raise ValueError(f"A standard form has one input, x. Give only one of {first_few(inputs, 20)}.")
    return format_tree(renamed(as_written(nodes), changes)) if changes else formula
