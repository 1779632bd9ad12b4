"""Runs the shell and Python samples. test_packaging.py compiles those in C and C++."""

import os
import re
import subprocess
import sys

import pytest
from doc_samples import ROOT, prepare_folder, samples

PAGES = ["README.md", "docs/commands.md", "docs/inspecting.md", "docs/python.md", "docs/migrating.md"]
SET_UP = ("scripts/", "pip install")  # CI itself runs these.


@pytest.mark.parametrize("page", PAGES)
def test_the_samples_run(page, command, tmp_path):
    prepare_folder(tmp_path)
    shell = [sample for sample in samples(page, "sh") if not sample.startswith(SET_UP)]
    python = samples(page, "python")
    assert shell or python
    search_path = os.pathsep.join(map(os.path.abspath, sys.path))
    environment = {**os.environ, "PATH": f"{command.parent}:{os.environ['PATH']}", "PYTHONPATH": search_path}
    for line in (["bash", "-ec", "".join(shell)], [sys.executable, "-c", "".join(python)]):
        done = subprocess.run(line, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


def test_the_readme_lists_every_page_and_links_lead_somewhere():
    pages = sorted(ROOT.glob("docs/*.md"))
    assert [page.name for page in pages if f"(docs/{page.name})" not in (ROOT / "README.md").read_text()] == []
    for page in [ROOT / "README.md", *pages]:
        for target in re.findall(r"\]\(([\w./-]+\.\w+)(?:#[\w-]+)?\)", page.read_text()):
            assert (page.parent / target).exists(), page


@pytest.mark.parametrize("name", ["build", "run", "bench", "inspect", "verify"])
def test_every_option_is_in_the_manual(cli, name):
    manual = (ROOT / "docs" / "commands.md").read_text()
    options = set(re.findall(r"--[a-z][a-z-]+", cli(name, "--help").stdout))
    assert sorted(option for option in options if option not in manual) == []
