"""The command and the runtime library."""

import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from emulation import DIGITS, INSTALLED, ROOT, SITE, qemu, run
from field_cases import FIELD_CASES, build_case, check_case

COMMANDS = {"x86": [ROOT / "build/bin/temper"], "arm": [*qemu(), INSTALLED / "bin/temper"]}
UNTUNED = ["--device", "cpu", "--time-budget", "0"]


def temper(machine, *arguments, status=0):
    return run(*COMMANDS[machine], *arguments, status=status)


@pytest.mark.parametrize("built_on", ["x86", "arm"])
@pytest.mark.parametrize("folder", FIELD_CASES, ids=lambda folder: folder.name)
def test_field_case(folder, built_on):
    build_case(partial(temper, built_on), folder, "engine")
    check_case(partial(temper, "arm"), folder, "engine")


def test_an_engine_for_an_orin_is_tuned_there_once():
    temper("x86", "build", DIGITS / "digits.onnx", "-o", "engine", "--target", "sm_87")
    read_seven = ["run", "engine", "--device", "cpu", "--strict", "--input", DIGITS / "seven.png"]
    assert re.search(r'only for "cuda 1\d sm_87"', temper("arm", *read_seven, status=1))
    temper("arm", "build", "engine", "-o", "engine", "--device", "cpu")
    assert "largest  [7]" in temper("arm", *read_seven)
    assert "sm_87" in temper("arm", "inspect", "engine", "--device", "cpu")


def test_a_program_runs_an_engine_with_the_runtime_library():
    sample = re.search(r"^```c\n(.*?)^```$", (ROOT / "docs/guide/cpp.md").read_text(), re.MULTILINE | re.DOTALL)[1]
    Path("main.c").write_text(sample)
    library = [f"-L{INSTALLED}/lib", f"-Wl,-rpath,{INSTALLED}/lib", "-ltemper_runtime"]
    run("aarch64-linux-gnu-gcc", f"-I{INSTALLED}/include", "main.c", *library)
    temper("x86", "build", DIGITS / "digits.onnx", "-o", "digits.temper", *UNTUNED)
    assert "The digit is 1\n" in run(*qemu(), "./a.out")


@pytest.mark.parametrize("root", [INSTALLED, SITE / "temper"], ids=["installation", "wheel"])
def test_binaries_need_only_each_other_and_what_ubuntu_22_04_has(root):
    binaries = [root / "bin/temper", *root.rglob("*.so*")]
    headers = run("aarch64-linux-gnu-objdump", "-p", *binaries)
    assert set(re.findall(r"file format (\S+)", headers)) == {"elf64-littleaarch64"}
    needed = set(re.findall(r"NEEDED\s+(\S+)", headers)) - {binary.name for binary in binaries}
    assert {name.split(".")[0] for name in needed} <= {"libstdc++", "libm", "libgcc_s", "libc", "ld-linux-aarch64"}
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", headers))) <= 35
    assert max(map(int, re.findall(r"GLIBCXX_3\.4\.(\d+)", headers))) <= 30
    assert {"libzip4", "libssl3", "fmt"} <= {
        folder.name for folder in (root / "share/doc/temper/third-party").iterdir()
    }


def test_inputs_may_be_in_a_compressed_archive():
    image = np.zeros((1, 1, 8, 8), np.float32)
    np.savez_compressed("inputs.npz", image=image)
    assert "largest" in temper("arm", "run", DIGITS / "digits.onnx", "--input", "inputs.npz", *UNTUNED)
