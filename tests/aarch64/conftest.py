"""The aarch64 build under QEMU, beside the x86 one. `scripts/aarch64 --test` runs these."""

import pytest


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
