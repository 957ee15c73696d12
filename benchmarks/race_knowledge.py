"""What a user would know about the race's problems: units, forms, directions and textbook curves."""

import numpy as np
from scipy.optimize import least_squares

# Laws that the plain search misses, with their collection and a template of one or two holes.
TEMPLATES = {
    "I_30_3": ("feynman", "x0*f(x2*x1)/f(x1)"),
    "test_2": ("feynman", "x0*x1/x2**2*(1 + f(x3*x2**2/(x0*x1**2))*g(x4 - x5))"),
    "test_11": ("feynman", "x0*f(x1)*g(x3*x2)/g(x2)"),
    "draw_10": ("random", "f(x0)*g(x1)"),
    "liquid-drop": ("curves", "f(x0) - c*x1**2/x0**(1/3) - a*(x0 - 2*x1)**2/x0"),
    "I_15_3t": ("srsd", "(x0 - k*x1*x2)*f(x1)"),
    "I_32_17": ("srsd", "x0**2*x1**2*f(x3/x2)"),
    "B12": ("srsd", "x0*x3*x4/x2**2 - x0**2*f(x4/x2)/(x1*x2**2)"),
    "B14": ("srsd", "x0*f(x1)*(x3**3/x2**2*g(x4) - x2)"),
    "I_50_26": ("srsd", "x0*(f(x1*x2) + x3*f(x1*x2)**2)"),
}
# For each table, columns by position, and whether the target should rise or fall along them.
DIRECTIONS = {
    "abalone": [("x6", 1)],  # rings and shell weight
    "biomass_heating_value": [("x0", 1)],  # heating value and carbon
    "cars_stopping": [("x0", 1)],  # distance and speed
    "era": [("x0", 1), ("x1", 1)],  # acceptance and ratings
    "machine_cpu": [("x2", 1), ("x3", 1)],  # performance, and memory and cache
    "no2": [("x0", 1), ("x2", -1)],  # NO2, and traffic and wind
    "prostate": [("x0", 1)],  # antigen and tumour volume
    "qsar_fish_toxicity": [("x5", 1)],  # toxicity and lipophilicity
    "real_estate": [("x2", -1), ("x3", 1)],  # price, and distance to the metro and shops
    "rubber": [("x0", -1), ("x1", -1)],  # abrasion, and hardness and strength
    "trees": [("x0", 1), ("x1", 1)],  # volume, and girth and height
}


def _logistic(x, top, middle, width):
    return top / (1 + np.exp((middle - x) / width))


# Each with starting values.
GROUP_CURVES = {
    "co2_uptake": (lambda x, top, rate, zero: top * (1 - np.exp(-rate * (x - zero))), (30, 0.01, 40)),
    "indometh": (lambda x, a, k, b, m: a * np.exp(-k * x) + b * np.exp(-m * x), (2.5, 2.0, 0.5, 0.3)),
    "orange": (_logistic, (190, 700, 350)),
    "soybean": (_logistic, (19, 55, 8)),
}


def error_of_curve_by_group(curve, X, y, X_test, y_test):
    """The held-out mean squared error of the textbook curve, fitted to each group by SciPy."""
    (function, start), errors = curve, []
    for group in X_test["x0"].unique():
        x, own = X["x1"][X["x0"] == group].to_numpy(), y[X["x0"] == group]
        fitted = least_squares(lambda p, x=x, own=own: function(x, *p) - own, start, x_scale=np.abs(start)).x
        errors += list(function(X_test["x1"][X_test["x0"] == group], *fitted) - y_test[X_test["x0"] == group])
    return np.mean(np.square(errors))


def unit_arguments(law):
    return {
        "units": {f"x{i}": variable.unit for i, variable in enumerate(law.variables)},
        "target_unit": law.unit,
    }
