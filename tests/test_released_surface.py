"""A program written against a release keeps working."""

import json
import re

import pytest
from helpers import ROOT, SAMPLES
from surface import surface

RELEASES = sorted(SAMPLES.glob("surface-*.json"))
# A released name may be gone only if the changelog tells its users so.
IN_CHANGELOG = set(re.findall(r"`([^`]+)`", (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")))


@pytest.fixture(scope="module")
def today():
    return surface()


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_every_released_call_still_binds(release, today):
    for name, released in json.loads(release.read_text())["names"].items():
        if name not in today["names"]:
            assert name in IN_CHANGELOG
            continue
        now = today["names"][name]
        if released is None:
            continue
        positional = [argument[:2] for argument in released if argument[1].startswith("POSITIONAL")]
        assert [argument[:2] for argument in now[: len(positional)]] == positional, name
        assert {argument[0] for argument in released} <= {argument[0] for argument in now}, name
        assert {a[0] for a in now if a[2]} <= {a[0] for a in released if a[2]}, name


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_every_released_flag_and_choice_is_still_taken(release, today):
    for name, released in json.loads(release.read_text())["flags"].items():
        now = today["flags"][name]
        assert now["nargs"] == released["nargs"] and now["required"] <= released["required"], name
        assert set(released["choices"] or ()) <= set(now["choices"] or ()), name
