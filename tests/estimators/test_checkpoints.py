import json
import shutil
from dataclasses import make_dataclass

import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLES, noisy_rows
from stored_searches import COUNTS, SEARCHES, TABLE, WIGGLE, fitted

import deap_conls as dc
from deap_conls.estimators.identity import fingerprint
from deap_conls.runtime import checkpoint_file
from deap_conls.search.schedule import checkpoints, storable
from deap_conls.search.schedule.strands import Branch

pytestmark = pytest.mark.filterwarnings("ignore:.*cache is discarded", "ignore:.*exact copies")
X, Y = noisy_rows()
SMALL = {"max_evaluations": 10, "population_size": 6, "max_length": 24}
# The rows of the stored samples.
OLD_X = (np.arange(1, 41) / 8)[:, None]
OLD_Y = np.round(OLD_X**2 / (1 + OLD_X) + 0.01 * np.cos(40 * OLD_X * OLD_X), 4).ravel()


@pytest.mark.parametrize("version", [1, 2, 3])
def test_stored_checkpoints_resume(version, tmp_path):
    for sample in SAMPLES.glob(f"estimator-checkpoint-v{version}.json*"):
        shutil.copy(sample, tmp_path / sample.name)
    path = tmp_path / f"estimator-checkpoint-v{version}.json"
    stored = json.loads(path.read_text())
    first = stored.get("sections", [stored])[0]["records"][0]
    with pytest.raises(ValueError, match="other data"):
        dc.SymbolicRegressor(**SMALL, checkpoint=path).fit(OLD_X, -OLD_Y)
    regressor = dc.SymbolicRegressor(**SMALL, checkpoint=path).fit(OLD_X, OLD_Y)
    assert regressor.logbook_[0]["best"] == first["best"] and regressor.score(OLD_X, OLD_Y) > 0.999


@pytest.mark.parametrize(
    "change",
    [
        {"random_state": 1},
        {"max_length": 30},
        {"population_size": 8},
        {"complexity": "recursive"},
        {"nesting_limits": {"sin": {"sin": 0}}},
    ],
    ids=lambda change: next(iter(change)),
)
def test_other_settings_are_refused_by_name(change, tmp_path):
    path = shutil.copy(SAMPLES / "estimator-checkpoint-v2.json", tmp_path)
    with pytest.raises(ValueError, match=f"other {next(iter(change))}"):
        dc.SymbolicRegressor(**SMALL | change, checkpoint=path).fit(OLD_X, OLD_Y)


def test_a_missing_folder_and_an_edited_field_are_refused(tmp_path):
    with pytest.raises(FileNotFoundError, match="folder"):
        dc.SymbolicRegressor(checkpoint=tmp_path / "nowhere" / "c").fit(X, Y)
    (tmp_path / "c").write_text(
        (SAMPLES / "estimator-checkpoint-v2.json").read_text().replace('"gen": 0', '"gen": 9')
    )
    with pytest.raises(ValueError, match="changed after it was written"):
        dc.SymbolicRegressor(**SMALL, checkpoint=tmp_path / "c").fit(OLD_X, OLD_Y)


def test_a_checkpoint_is_one_file_whatever_lies_beside_it(tmp_path):
    (tmp_path / "c.2").write_text("stale")
    fronts = [dc.SymbolicRegressor(**SMALL, checkpoint=tmp_path / "c").fit(X, Y).front_ for _ in range(2)]
    assert fronts[0] == fronts[1] and sorted(path.name for path in tmp_path.iterdir()) == ["c", "c.2"]


def test_a_failed_write_costs_a_warning_and_not_the_result(tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(checkpoint_file, "write_document", full_disk)
    with pytest.warns(UserWarning, match="No space left"):
        assert dc.SymbolicRegressor(**SMALL, checkpoint=tmp_path / "c").fit(X, Y).model_.variables


def test_an_old_checkpoint_that_cannot_prove_its_data_resumes_with_a_warning(tmp_path):
    path = shutil.copy(SAMPLES / "estimator-checkpoint-v2.json", tmp_path)
    with_gap, weights = np.where(OLD_X == 1, np.nan, OLD_X), np.resize([1, 2], len(OLD_Y))
    with pytest.warns(UserWarning, match="cannot show that it has the same data"):
        with pytest.raises(ValueError, match="other max_length"):
            dc.SymbolicRegressor(**SMALL | {"max_length": 9}, checkpoint=path).fit(with_gap, OLD_Y, weights)
        dc.SymbolicRegressor(**SMALL, checkpoint=path).fit(with_gap, OLD_Y, weights)


# What a53392a had when it wrote each sample: the first target's work and noise, and a bound on the result's NMSE.
STORED = {
    "template": (0.358005, "squared_error", 2.2e-4),
    "groups": (0.349556, "squared_error", 1e-4),
    "classes": (0.115027, None, None),
    "targets": (0.192017, "squared_error", 2e-4),
    "relative": (0.350099, "relative_error", 2e-3),
    "weights": (0.354517, "robust", 2e-4),
    "dynamics": (0.350479, None, None),
}


@pytest.fixture
def restored(monkeypatch):
    """The first target's branch, each time that a search has resumed and before it goes on."""
    roots, resume = [], checkpoints.resume

    def recording(*arguments):
        state = resume(*arguments)
        root = state.schedule.roots[0]
        roots.append(Branch(root.state, spent=root.spent))
        return state

    monkeypatch.setattr(checkpoints, "resume", recording)
    return roots


@pytest.mark.filterwarnings("ignore:.*cannot show that it has the same data")
@pytest.mark.parametrize("name", SEARCHES)
def test_a_released_search_keeps_its_formulas_fillings_noise_and_work(name, restored, tmp_path):
    path = shutil.copy(SAMPLES / f"search-{name}-a53392a.json", tmp_path / "c")
    work, noise, nmse = STORED[name]
    # This budget has long been spent, so nothing is found anew.
    with pytest.warns(UserWarning, match="cache is discarded") as caught:
        estimator = fitted(name, max_evaluations=1, checkpoint=path)
    if not any("cannot show" in str(warning.message) for warning in caught):
        assert restored[0].spent == pytest.approx(work, abs=1e-6)
        assert json.loads(path.read_text())["state"]["targets"][0]["work"] == restored[0].spent
    X, y, *_ = *SEARCHES[name][2], None
    if name == "dynamics":
        assert f"{estimator.system_:.2}" in ("x' = x - 0.2*x**2", "x' = x*(1 - 0.2*x)")
    elif name == "classes":
        assert estimator.score(X, y) > 0.8 and restored[0].leader.misfit < 0.5
    else:
        assert 1 - estimator.score(X, y) < nmse
        assert getattr(restored[0].task_key.noise, "name", "squared_error") == noise
    if name == "template":
        assert set(estimator.holes_) == {"f", "g"} and "sin" in str(estimator.holes_["g"])


def test_the_stored_fields_of_version_4_are_enough_to_resume(restored, tmp_path, monkeypatch):
    path = shutil.copy(SAMPLES / "template-checkpoint-v4.json", tmp_path)
    monkeypatch.setattr(checkpoints, "unpack", lambda *_: None)
    regressor = fitted("template", max_evaluations=1, checkpoint=path)
    work, _, nmse = STORED["template"]
    assert restored[0].spent == pytest.approx(work, abs=1e-6)
    assert 1 - regressor.score(*SEARCHES["template"][2]) < nmse


def test_a_released_search_refuses_other_data(tmp_path):
    path = shutil.copy(SAMPLES / "search-classes-a53392a.json", tmp_path / "c")
    with pytest.raises(ValueError, match="other data"):
        dc.SymbolicClassifier(max_length=20, checkpoint=path).fit(*SEARCHES["classes"][2], COUNTS[::-1])


@pytest.mark.parametrize("name", ["template", "groups", "relative", "weights"])
def test_a_class_with_another_layout_discards_only_the_cache(name, restored, tmp_path, monkeypatch):
    path = shutil.copy(SAMPLES / f"search-{name}-a53392a.json", tmp_path / "c")
    fitted(name, max_evaluations=1, checkpoint=path)
    monkeypatch.setitem(storable._CLASSES, "Branch", make_dataclass("Branch", ["other"]))
    with pytest.warns(UserWarning, match="cache is discarded"):
        estimator = fitted(name, max_evaluations=1, checkpoint=path)
    before, after = restored
    assert (after.spent, after.task_key.noise) == (before.spent, before.task_key.noise)
    assert after.leader.score < before.leader.score + 0.1
    assert 1 - estimator.score(*SEARCHES[name][2]) < STORED[name][2]


def test_the_fingerprint_is_that_of_the_users_cells():
    table = TABLE.assign(g=np.resize(["p", "q", None], 48), day=pd.date_range("2020-01-01", periods=48))
    known = fingerprint(table, y=WIGGLE, sample_weight=COUNTS, sigma=0.5, censored=None)
    # Stored checkpoints have it, so it must never change.
    assert known.startswith("bc97bc8b185b55e7d3da")
    backwards = table.iloc[::-1, ::-1].astype({"day": "datetime64[s]"})
    same = {"y": WIGGLE[::-1].tolist(), "sample_weight": 1.0 * COUNTS[::-1], "sigma": np.full(48, 0.5)}
    assert fingerprint(backwards, **same) == known
    for name in same:
        assert fingerprint(backwards, **same | {name: 2 * np.array(same[name])}) != known
    assert fingerprint(backwards.replace("q", "r"), **same) != known
