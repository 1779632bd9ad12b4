"""`scripts/windows --test` runs these, in a Wine prefix that is theirs alone."""

import os
import subprocess
from pathlib import Path

import pytest

pytest.register_assert_rewrite("wine", "field_cases")


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="run every field case on the fake GPU")
    parser.addoption("--large", action="store_true", help="save and load an engine past 4 GiB")


@pytest.fixture(scope="session", autouse=True)
def wine_server():
    from wine import ROOT, WINE

    prefix = ROOT / "build-windows/wine"
    prefix.mkdir(exist_ok=True)
    os.environ.update(
        WINEPREFIX=str(prefix),
        WINEDEBUG="-all",
        WINEDLLOVERRIDES="mscoree,mshtml,winemenubuilder.exe=",
        LC_ALL="C.UTF-8",
    )
    for variable in ["DISPLAY", "CUDA_HOME", "CUDA_PATH", "XDG_CACHE_HOME"]:
        os.environ.pop(variable, None)
    # Wine's own services start here, so that they do not hold a test's pipes open.
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "check": True}
    server = Path(WINE).with_name("wineserver64")
    subprocess.run([server, "--kill"], check=False)  # That of a run that was cut off.
    subprocess.run([server, "--persistent"], **quiet)
    try:
        subprocess.run([WINE, "wineboot"], **quiet)
        yield
    finally:
        subprocess.run([server, "--kill"], **quiet)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    from wine import windows_path

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", windows_path(tmp_path / "кэш"))  # Linux ignores one of that form.
