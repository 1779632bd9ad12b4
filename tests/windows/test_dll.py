"""C programs on the DLLs, and what is installed with them."""

import re
from pathlib import Path

import numpy as np
import pytest
from field_cases import UNTUNED
from onnx import helper, numpy_helper
from wine import DIGITS, INSTALLED, ROOT, WINE, on_linux, run, save_model, windows_path

COMPILER = ["x86_64-w64-mingw32-gcc-posix", f"-I{INSTALLED}/include", "-o", "main.exe"]


@pytest.fixture(autouse=True)
def dlls_on_path(monkeypatch):
    monkeypatch.setenv("WINEPATH", windows_path(INSTALLED / "bin"))


def headers_of(binary):
    return run("x86_64-w64-mingw32-objdump", "-p", binary)


@pytest.mark.parametrize("library", ["temper", "temper_runtime"])
def test_the_sample_of_the_guide_runs(library):
    sample = re.search(r"^```c\n(.*?)^```$", (ROOT / "docs/guide/cpp.md").read_text(), re.MULTILINE | re.DOTALL)[1]
    Path("main.c").write_text(sample)
    run(*COMPILER, "main.c", INSTALLED / f"lib/{library}.lib")
    on_linux("build", DIGITS / "digits.onnx", "-o", "digits.temper", "--device", "cpu", *UNTUNED)
    assert "The digit is 1" in run(WINE, "main.exe")


def test_it_outlives_threads_and_being_freed():
    weight = numpy_helper.from_array(np.ones((256, 256), np.float32), "w")
    save_model("模型.onnx", [helper.make_node("MatMul", ["x", "w"], ["y"])], {"x": [256, 256]}, [weight])
    run(*COMPILER, "-municode", Path(__file__).with_name("unload.c"))
    failure, result = run(WINE, "main.exe", "模型.onnx", "движок").splitlines()
    assert failure.startswith("absent: cannot open the file: ")
    assert result == "128"
    assert Path("движок").exists()


@pytest.mark.parametrize("library", ["temper", "temper_runtime"])
def test_it_exports_the_c_api_and_nothing_else(library):
    declarations = "".join(path.read_text() for path in (INSTALLED / "include/temper").iterdir())
    declared = set(re.findall(r"^TEMPER_API[^(]*?(\w+)\(", declarations, re.MULTILINE))
    table = headers_of(INSTALLED / f"bin/{library}.dll").split("[Ordinal/Name Pointer] Table")[1].split("\n\n")[0]
    assert "temper_context_run" in declared
    assert set(re.findall(r"\] (\S+)", table)) == declared


def test_every_dll_that_is_needed_is_there_or_part_of_windows():
    of_windows = r"(kernel32|advapi32|msvcrt|ws2_32|mswsock|api-ms-win-.*)\.dll"
    binaries = {path.name.lower(): path for path in (INSTALLED / "bin").iterdir()}
    for name, path in binaries.items():
        needed = re.findall(r"dll name: (\S+)", headers_of(path).lower())
        beside = set() if name.startswith("temper") and name.endswith(".dll") else binaries
        assert [dll for dll in needed if dll not in beside and not re.fullmatch(of_windows, dll)] == []


def test_the_licences_are_there():
    notices = {path.parent.name for path in INSTALLED.glob("share/doc/temper/third-party/*/*")}
    assert notices >= {"fmt", "libjpeg-turbo", "libpng", "libwebp-base", "libzlib", "stb"}
    assert notices >= {"mingw-w64", "vc14_runtime"}
