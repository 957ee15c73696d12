import json
import shutil

import numpy as np
import pytest
from helpers import SAMPLES, noisy_rows

import deap_conls as dc
from deap_conls.runtime import checkpoint_file

X, Y = noisy_rows()
SMALL = {"max_evaluations": 120, "population_size": 6, "max_length": 24}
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
    identity = json.loads((SAMPLES / "estimator-checkpoint-v2.json").read_text())["run"] | {"data": "other"}
    with pytest.warns(UserWarning, match="earlier release"):
        assert checkpoint_file.CheckpointFile(path, identity, unsure=["data"]).sections
    with pytest.raises(
        ValueError, match="other data and other max_length|other max_length .* and other data"
    ):
        checkpoint_file.CheckpointFile(path, identity | {"max_length": 3}, unsure=["data"])
