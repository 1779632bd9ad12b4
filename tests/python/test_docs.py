"""Runs the samples of the manual, and those of each release. docs/internals/development.md says how to write one."""

import importlib.util
import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys

import pytest
from doc_files import add_stand_ins
from doc_samples import PAGES, RELEASED_PAGES, ROOT, all_samples, code_of, prepare_folder
from small_models import identity

import temper

SET_UP = re.compile(r"(scripts/|pip install ).*")  # CI itself runs these.
SERVER_PORT = "8000"
STOP_SERVERS = "trap 'kill $(jobs -p) 2>/dev/null || true' EXIT"
LIBRARY = "$(PKG_CONFIG_PATH=$INSTALLATION/lib/pkgconfig pkg-config --cflags --libs temper)"
COMPILERS = {"c": "cc -std=c99 -Wall -Wpedantic -Werror", "cpp": "c++ -std=c++20 -Wall -Werror"}
TOOLS = {"c": ["cc", "pkg-config"], "cpp": ["c++", "pkg-config"], "cmake": ["cmake"]}


@pytest.fixture(scope="module")
def installation(command, tmp_path_factory):
    root = command.resolve().parents[1]
    if (root / "include").exists():
        return root
    folder = tmp_path_factory.mktemp("installation")
    subprocess.run(["cmake", "--install", root, "--prefix", folder], check=True, capture_output=True)
    return folder


def is_there(need):
    if need == "cuda":
        return temper.build(identity([1]), time_budget=0, timing_cache=False).device != "cpu"
    if need == "nvrtc":
        doctor = subprocess.run([sys.executable, "-m", "temper", "doctor"], capture_output=True, text=True)
        return re.search(r"NVRTC +\d", doctor.stdout) is not None
    return importlib.util.find_spec(need) is not None


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


def shell_script(sample, after_cmake):
    if sample.language == "sh":
        lines = [line for line in sample.code.splitlines() if not SET_UP.fullmatch(line)]
        return "\n".join([STOP_SERVERS, *lines]).replace(SERVER_PORT, free_port())
    name = "CMakeLists.txt" if sample.language == "cmake" else f"main.{sample.language}"
    write = f"printf %s {shlex.quote(sample.code)} >{name}\n"
    if sample.language == "cmake":
        return write
    if after_cmake:
        return write + "cmake -B app -DCMAKE_PREFIX_PATH=$INSTALLATION\n cmake --build app\n app/app"
    return write + f"{COMPILERS[sample.language]} {name} {LIBRARY}\n ./a.out"


def driver(page, samples):
    """One Python program, so that the samples run in order and those in Python share their names."""
    lines = ["import subprocess", "names = {'__name__': '__main__'}"]
    for sample, before in zip(samples, [None, *samples], strict=False):
        lines.append(f"print('{page}, line {sample.line}', flush=True)")
        if sample.language == "python":
            in_place = "\n" * (sample.line - 1) + sample.code
            lines.append(f"exec(compile({in_place!r}, {str(ROOT / page)!r}, 'exec'), names)")
        elif sample.language == "json":
            json.loads(sample.code)
        else:
            script = shell_script(sample, before is not None and before.language == "cmake")
            lines.append(f"subprocess.run(['bash', '-eo', 'pipefail', '-c', {script!r}], check=True)")
    return "\n".join(lines)


@pytest.mark.parametrize("page", [page for page in PAGES + RELEASED_PAGES if code_of(page)])
def test_the_samples_run(page, command, installation, tmp_path):
    samples = code_of(page)
    assert {sample.language for sample in samples} <= {"sh", "python", "json", *TOOLS}
    lacking = {need for sample in samples for need in sample.needs if not is_there(need)}
    if absent := [tool for sample in samples for tool in TOOLS.get(sample.language, ()) if not shutil.which(tool)]:
        pytest.skip(f"needs {absent[0]}")
    prepare_folder(tmp_path)
    add_stand_ins(tmp_path, "".join(sample.code for sample in samples))
    environment = os.environ | {
        "PATH": f"{command.parent}:{os.environ['PATH']}",
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        "INSTALLATION": str(installation),
        "no_proxy": "127.0.0.1",
    }
    program = driver(page, [sample for sample in samples if lacking.isdisjoint(sample.needs)])
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr
    if lacking:
        pytest.skip(f"ran all but the samples that need {', '.join(sorted(lacking))}")


@pytest.mark.parametrize("page", PAGES)
def test_no_sample_is_overlooked(page):
    assert 2 * len(all_samples(page)) == len(re.findall(r"(?m)^[ >]*(```|~~~)", (ROOT / page).read_text()))


def test_the_index_lists_every_page():
    index = (ROOT / "docs/README.md").read_text()
    pages = [page.relative_to(ROOT / "docs") for page in ROOT.glob("docs/*/*.md")]
    assert [page for page in pages if f"({page})" not in index] == []


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", (ROOT / page).read_text()):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists()
        assert not anchor or anchor in anchors(target), path


@pytest.mark.parametrize("name", ["build", "run", "bench", "inspect", "verify", "refit", "serve"])
def test_every_option_is_in_the_manual(cli, name):
    manual = "".join((ROOT / page).read_text() for page in PAGES if "/internals/" not in page)
    options = set(re.findall(r"--[a-z][a-z-]+", cli(name, "--help").stdout))
    assert sorted(option for option in options if option not in manual) == []
