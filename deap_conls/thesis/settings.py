"""The thesis's experiments: which settings run on which problems."""

from dataclasses import dataclass, replace

from ..trees.primitive_sets import ARITHMETIC


@dataclass(frozen=True)
class Setting:
    """The defaults are those of Table 3.7."""

    algorithm: str = "gp"
    functions: tuple[str, ...] = ARITHMETIC
    population: int = 500
    generations: int = 200
    tournament: int = 4
    max_length: int = 50
    max_depth: int = 10
    objective: str = "r2"
    linear_scaling: bool = True
    iterations: int = 0
    probability: float = 1.0
    shaker: str = "one_point_shaker"
    complexity: str | None = None
    relaxed: bool = True
    decimals: int | None = None


@dataclass(frozen=True)
class Experiment:
    problems: tuple[str, ...]
    variants: dict[str, Setting]
    metrics: tuple[str, ...]
    by_mean: bool = False


_KEIJZER = tuple(f"Keijzer-{number}" for number in range(11, 16))
_CHAPTER_3 = ("Nguyen-7", "Keijzer-6", "Vladislavleva-4", "Pagie-1", "Poly-10", "Friedman-2", "Tower")
_NOISE_FREE = ("F1", "F2", "F3", "F4", "F5")
_NOISY = ("Breiman", "Friedman-1", "Housing", "Chemical", "Tower")
_ERRORS = ("train_nmse", "test_nmse")
_SYMBOLS = ("trigonometric", "exponential", "power")

_SCALING = Setting(
    functions=(*ARITHMETIC, "sqrt"),
    generations=50,
    tournament=5,
    max_length=100,
    max_depth=50,
    shaker="full_tree_shaker",
)
_SCALING_VARIANTS = {
    "mse-unscaled": replace(_SCALING, objective="mse", linear_scaling=False),
    "mse-scaled": replace(_SCALING, objective="mse"),
    "r2-scaled": _SCALING,
    "conls": replace(_SCALING, iterations=10),
    "conls-fast": replace(_SCALING, iterations=10, population=100),
}
_OFFSPRING = Setting(algorithm="offspring_selection", generations=1000)
_CHAPTER_4 = Setting(
    functions=(*ARITHMETIC, "sin", "cos", "tan", "exp", "log", "square", "sqrt"),
    population=1000,
    generations=500,
    tournament=5,
    max_length=100,
    max_depth=50,
)
_NSGA2 = replace(_CHAPTER_4, algorithm="nsga2", complexity="recursive", decimals=3)
_CHAPTER_4_VARIANTS = {
    **{f"gp-{length}": replace(_CHAPTER_4, max_length=length) for length in (20, 50, 100)},
    **{
        name: replace(_NSGA2, complexity=name)
        for name in ("recursive", "length", "visitation_length", "variables")
    },
}
_SECTION_4_2 = replace(_NSGA2, complexity="length", generations=100, decimals=None)


def _populations(base: Setting) -> Experiment:
    # The thesis says that its tournaments grew with the population, but not by how much.
    sizes = {500: 4, 1000: 5, 5000: 8}
    return Experiment(
        _CHAPTER_3,
        {f"population-{n}": replace(base, population=n, tournament=t) for n, t in sizes.items()},
        _ERRORS,
    )


def _with_conls(base: Setting, probability: float) -> Experiment:
    return Experiment(
        _CHAPTER_3,
        {f"iterations-{n}": replace(base, iterations=n, probability=probability) for n in (3, 5, 10)},
        _ERRORS,
    )


EXPERIMENTS = {
    "3.4": Experiment(_KEIJZER, _SCALING_VARIANTS, ("train_mse",), by_mean=True),
    "3.5": Experiment(_KEIJZER, _SCALING_VARIANTS, ("test_mse",), by_mean=True),
    "3.8": _populations(Setting()),
    "3.9": _with_conls(Setting(), 0.25),
    "3.10": _with_conls(Setting(), 0.5),
    "3.11": _with_conls(Setting(), 1.0),
    "3.13": _populations(_OFFSPRING),
    "3.14": _with_conls(_OFFSPRING, 0.25),
    "3.15": _with_conls(_OFFSPRING, 0.5),
    "3.16": _with_conls(_OFFSPRING, 1.0),
    "4.4": Experiment(_NOISE_FREE, _CHAPTER_4_VARIANTS, (*_ERRORS, "length")),
    "4.5": Experiment(_NOISE_FREE, _CHAPTER_4_VARIANTS, _SYMBOLS),
    "4.8": Experiment(_NOISY, _CHAPTER_4_VARIANTS, (*_ERRORS, "length")),
    "4.9": Experiment(_NOISY, _CHAPTER_4_VARIANTS, _SYMBOLS),
    "dominance": Experiment(
        ("Tower",),
        {"strict": replace(_SECTION_4_2, relaxed=False), "relaxed": _SECTION_4_2},
        ("first_front", "distinct", "mean_length", "train_nmse"),
    ),
    "discretization": Experiment(
        ("F1", "F2"),
        {"exact": _SECTION_4_2, "rounded": replace(_SECTION_4_2, decimals=3)},
        ("first_front", "test_nmse"),
    ),
    # A tenth of the generations, since each tree gets ten iterations.
    "nsga2-conls": Experiment(
        (*_NOISE_FREE, *_NOISY),
        {"plain": _NSGA2, "conls": replace(_NSGA2, iterations=10, generations=50)},
        ("test_nmse", "length", "seconds"),
    ),
}
