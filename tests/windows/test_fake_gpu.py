"""The CUDA runtime of temper.exe, on the fake GPU as nvcuda.dll."""

import shutil
import subprocess
import threading
from pathlib import Path

import pytest
from field_cases import FIELD_CASES, build_case, check_case
from wine import ROOT, TEST_PROGRAMS, on_linux, on_windows, windows_file_name, windows_path

QUICK_CASES = {"nonzero_nms_no_detections", "open_length_window", "mod_large_integers"}


def install(name, folder):
    Path(folder).mkdir(parents=True, exist_ok=True)
    return windows_path(shutil.copy(TEST_PROGRAMS / name, folder))


def compile_kernels(folder, is_over):
    """The other side of `build_library` in platform.cpp."""
    compiler = ["x86_64-w64-mingw32-g++-posix", "-std=c++17", "-w", "-pipe", "-fno-exceptions", "-shared", "-static"]
    while not is_over.wait(0.02):
        for source in folder.glob("*.cpp"):
            if not source.with_suffix(".log").exists():
                files = ["-include", ROOT / "tests/fake_gpu/shim.cuh", source, "-o", source.with_suffix(".dll")]
                source.with_suffix(".log").write_bytes(subprocess.run([*compiler, *files], capture_output=True).stderr)


@pytest.fixture
def fake_gpu(tmp_path, monkeypatch):
    install("nvcuda.dll", "driver")
    # As a Volta card it is given no tensor-core kernel, whose inline PTX it could not run.
    monkeypatch.setenv("TEMPER_RUN_AS", "sm_70")
    install("nvrtc64_120_0.dll", "driver")
    (tmp_path / "kernels").mkdir()
    monkeypatch.setenv("WINEPATH", windows_path("driver"))
    monkeypatch.setenv("FAKE_GPU_KERNELS", windows_path("kernels"))
    is_over = threading.Event()
    compiler = threading.Thread(target=compile_kernels, args=(tmp_path / "kernels", is_over))
    compiler.start()
    yield
    is_over.set()
    compiler.join()


@pytest.mark.parametrize("folder", FIELD_CASES, ids=lambda folder: folder.name)
def test_field_case(folder, request):
    if folder.name not in QUICK_CASES and not request.config.getoption("--long"):
        pytest.skip("each kernel takes a second to compile; pass --long")
    request.getfixturevalue("fake_gpu")
    build_case(on_windows, folder, "engine", "cuda")
    check_case(on_windows, folder, "engine", "cuda", windows_file_name)


def test_an_engine_from_a_linux_cpu_runs_on_the_gpu(fake_gpu):
    folder = ROOT / "tests/cases/field/slice_negative_steps"
    build_case(on_linux, folder, "engine")
    check_case(on_windows, folder, "engine", "cuda", windows_file_name)
    assert list(Path("kernels").glob("*.dll"))


def test_the_current_folder_is_not_searched(monkeypatch):
    install("nvcuda.dll", ".")
    monkeypatch.setenv("WINEPATH", ".")
    assert "the NVIDIA driver (nvcuda.dll) was not found" in on_windows("doctor")


@pytest.mark.parametrize(
    ("variable", "folder"),
    [
        ("CUDA_PATH", "bin/x64"),
        ("CONDA_PREFIX", "Library/bin"),
        ("VIRTUAL_ENV", "Lib/site-packages/nvidia/cu13/bin/x86_64"),
        ("VIRTUAL_ENV", "Lib/site-packages/torch/lib"),
    ],
)
def test_nvrtc_is_found_in_its_usual_places(variable, folder, monkeypatch):
    install("nvcuda.dll", "driver")
    nvrtc = install("nvrtc64_130_0.dll", f"префикс/{folder}")
    monkeypatch.setenv("WINEPATH", windows_path("driver"))
    monkeypatch.setenv(variable, windows_path("префикс"))
    report = on_windows("doctor")
    assert "Fake GPU" in report
    assert nvrtc in report
    assert "cuBLASLt (cublasLt64_13.dll or cublasLt64_12.dll) was not found" in report
    assert "cuDNN (cudnn64_9.dll) was not found" in report
