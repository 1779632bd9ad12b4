"""scikit-build-core, after providing the compiler and the libraries of environment.yml.

They are needed only while building: the wheel holds what it runs with.
"""

import asyncio
import contextlib
import os
import platform
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging import tags
from scikit_build_core import build as _scikit
from scikit_build_core.build import build_sdist, get_requires_for_build_sdist

__all__ = [
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_wheel",
]

_ROOT = Path(__file__).resolve().parents[2]
# The first with the C++ library of g++ 12. Of the C library, 2.28 would do.
_POLICY = "manylinux_2_35"


def _scripts_can_provide() -> bool:
    has_variable = any(os.environ.get(name) for name in ("TEMPER_NATIVE_ENV", "MAMBA_EXE", "CONDA_EXE"))
    return has_variable or any(shutil.which(tool) for tool in ("micromamba", "mamba", "conda"))


def _ask_scripts(*arguments: str) -> str:
    return subprocess.check_output(["bash", _ROOT / "scripts" / "environment", *arguments], text=True).strip()


async def _install_without_conda(prefix: Path) -> None:
    import rattler  # noqa: PLC0415 - only installed when it is needed

    packages = _ask_scripts("--packages").splitlines()
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, target_prefix=prefix, show_progress=False)


@contextlib.contextmanager
def _native_environment() -> Iterator[Path]:
    if _scripts_can_provide():
        yield Path(_ask_scripts())
        return
    with tempfile.TemporaryDirectory(prefix="temper-native-") as folder:
        asyncio.run(_install_without_conda(Path(folder)))
        yield Path(folder)


def get_requires_for_build_wheel(config_settings: dict[str, Any] | None = None) -> list[str]:
    # CMake and Ninja come with the environment.
    return [] if _scripts_can_provide() else ["py-rattler"]


def _with_tag(config_settings: dict[str, Any] | None) -> dict[str, Any]:
    python = next(iter(tags.sys_tags()))
    return {"wheel.tags": f"{python.interpreter}-{python.abi}-{_POLICY}_{platform.machine()}"} | (config_settings or {})


def prepare_metadata_for_build_wheel(metadata_directory: str, config_settings: dict[str, Any] | None = None) -> str:
    return _scikit.prepare_metadata_for_build_wheel(metadata_directory, _with_tag(config_settings))


def build_wheel(
    wheel_directory: str, config_settings: dict[str, Any] | None = None, metadata_directory: str | None = None
) -> str:
    with _native_environment() as native:
        tools = native / "bin"
        os.environ["PATH"] = f"{tools}{os.pathsep}{os.environ['PATH']}"
        os.environ["CMAKE_EXECUTABLE"] = str(tools / "cmake")
        os.environ["CMAKE_PREFIX_PATH"] = str(native)
        os.environ["CXX"] = str(tools / f"{platform.machine()}-conda-linux-gnu-g++")
        return _scikit.build_wheel(wheel_directory, _with_tag(config_settings), metadata_directory)
