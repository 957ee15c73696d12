"""Writes the sample tables: textbook laws on random inputs, with noise."""

from pathlib import Path

import numpy as np
import pandas as pd

import deap_conls as dc

here, rng = Path(__file__).parent, np.random.default_rng(0)

pipes = pd.DataFrame(
    {"Re": rng.uniform(1e4, 1e5, 200), "Pr": rng.uniform(0.7, 50, 200), "length": rng.uniform(1, 5, 200)}
)
pipes["Nu"] = 0.023 * pipes["Re"] ** 0.8 * pipes["Pr"] ** 0.4 + rng.normal(0, 3, 200)
pipes.to_csv(here / "heat_transfer.csv", index=False, float_format="%.5g")

problem = dc.problems.load("F2")
problem.X_train.assign(y=problem.y_train).to_csv(here / "f2.csv", index=False)

substrate = np.round(np.geomspace(0.2, 20, 24), 2)
rate = 6.1 * substrate / (2.3 + substrate) + rng.normal(0, 0.08, 24)
pd.DataFrame({"S": substrate, "rate": rate}).to_csv(here / "enzyme.csv", index=False, float_format="%.3g")

assays = pd.DataFrame(
    {"batch": np.repeat(list("ABCD"), 30), "S": np.round(np.exp(rng.uniform(-1.6, 3, 120)), 2)}
)
assays["buffer"], assays["pH"] = rng.choice(["phosphate", "tris"], 120), np.round(rng.uniform(6.5, 8, 120), 1)
top = assays["batch"].map({"A": 5.2, "B": 6.1, "C": 6.9, "D": 7.6})
assays["rate"] = (
    top * assays["S"] / (2.3 + assays["S"]) + 0.7 * (assays["buffer"] == "tris") + rng.normal(0, 0.1, 120)
)
assays.loc[::9, "pH"] = np.nan
assays.to_csv(here / "assays.csv", index=False, float_format="%.3g")

noise = rng.normal(0, 0.25, 120)
for week in range(1, 120):
    noise[week] = 0.7 * noise[week - 1] + 0.7 * noise[week]
days = 7 * np.arange(120)
well = {
    "date": pd.Timestamp("2021-01-04") + pd.to_timedelta(days, "D"),
    "level": 14.2 - 0.0031 * days + noise,
}
pd.DataFrame(well).to_csv(here / "well.csv", index=False, float_format="%.2f")

dose = np.round(np.linspace(0.5, 10, 40), 2)
residue = 0.73 * dose + rng.normal(0, 0.4, 40)
cells = np.where(residue < 2, "<2", residue.round(2).astype(str))
pd.DataFrame({"dose": dose, "residue": cells}).to_csv(here / "residues.csv", index=False)


def signal(concentration):
    return (1.87 * concentration / (13.4 + concentration) + rng.normal(0, 0.012, len(concentration))).round(3)


for name, standards in (("calibration", np.linspace(1, 8, 8)), ("calibration_reserve", np.arange(1.0, 41))):
    pd.DataFrame({"concentration": standards, "signal": signal(standards)}).to_csv(
        here / f"{name}.csv", index=False
    )
pd.DataFrame({"sample": list("ABC"), "signal": signal(np.array([3.3, 12.0, 27.5]))}).to_csv(
    here / "unknowns.csv", index=False
)

days = np.arange(0, 20, 0.25)
counts = dc.System(
    {"prey": "1.1*prey - 0.4*prey*predator", "predator": "0.3*prey*predator - 0.9*predator"}, "day"
).simulate([4, 1], days)
(counts * rng.normal(1, 0.03, counts.shape)).to_csv(here / "predators.csv", float_format="%.4g")

# A type K thermocouple, from the coefficients of its reference function. Tables give it to a microvolt.
celsius = np.arange(0, 1001, 2)
series = [-1.76004136860e-2, 3.89212049750e-2, 1.85587700320e-5, -9.94575928740e-8, 3.18409457190e-10]
series += [-5.60728448890e-13, 5.60750590590e-16, -3.20207200030e-19, 9.71511471520e-23, -1.21047212750e-26]
bump = 0.1185976 * np.exp(-1.183432e-4 * (celsius - 126.9686) ** 2)
millivolts = np.polynomial.polynomial.polyval(celsius, series) + bump
pd.DataFrame({"mV": millivolts, "celsius": celsius}).to_csv(
    here / "thermocouple.csv", index=False, float_format="%.3f"
)
