from helpers import SAMPLES

from deap_conls.cli.main import main
from deap_conls.thesis.runner import read_trial
from deap_conls.thesis.settings import EXPERIMENTS
from deap_conls.thesis.summary import centre_and_spread, published


def test_every_cell_of_the_thesis_has_a_published_value():
    for table, experiment in EXPERIMENTS.items():
        cells = {
            (p, v, m) for p in experiment.problems for v in experiment.variants for m in experiment.metrics
        }
        assert set(published(table)) == (cells if table[0].isdigit() else set())
    assert published("3.11")["Tower", "iterations-10", "test_nmse"] == ("0.087", "0.009")


def test_quartiles_are_the_13th_and_38th_of_50():
    assert centre_and_spread(list(range(1, 51)), by_mean=False) == (25.5, 25)


def test_runs_are_stored_and_resumed(tmp_path, capsys):
    arguments = [
        "experiment",
        "3.4",
        "--problems",
        "keijzer-14",
        "--variants",
        "conls-fast",
        "--results",
        str(tmp_path),
        "--jobs",
        "1",
    ]
    assert main([*arguments, "--seeds", "1"]) == 0
    (first,) = tmp_path.iterdir()
    stored = first.read_bytes()
    assert main([*arguments, "--seeds", "2"]) == 0
    assert first.read_bytes() == stored and len(list(tmp_path.iterdir())) == 2
    assert "0.03 ± 0.05" in capsys.readouterr().out and read_trial(first)["train_mse"] < 0.2


def test_the_version_1_sample_opens():
    assert read_trial(SAMPLES / "trial-v1.json")["evaluations"] == 5050
