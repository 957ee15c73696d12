"""Numba's cache, as a crash or a full disk leaves it."""

import importlib

import pytest

from deap_conls.engine.machine.compilation import Kernel


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_an_empty_file_in_the_cache_is_compiled_anew(suffix, tmp_path, monkeypatch):
    (tmp_path / "doubling.py").write_text("def double(x: float) -> float:\n    return 2 * x\n")
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)

    def is_compiled_anew():
        kernel = Kernel(importlib.reload(importlib.import_module("doubling")).double)
        compiled = kernel.load()
        assert kernel.dispatcher(1.5) == 3
        return compiled

    assert is_compiled_anew()
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(b"")
    assert is_compiled_anew()
    assert not is_compiled_anew()
