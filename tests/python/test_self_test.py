"""`temper doctor --self-test` and `temper.self_test`. tests/cuda/self_test_test.cpp covers a GPU's tactics."""

import getpass
import re
import socket
from pathlib import Path

import pytest

import temper


def test_the_command_checks_each_tactic_and_reports_nothing_private(cli, device):
    report = cli("doctor", "--self-test", "--device", device).stdout
    rows = dict(re.findall(r"^(\w+) +(passed|failed|not applicable) ", report, re.MULTILINE))
    passed = [tactic for tactic, verdict in rows.items() if verdict == "passed"]
    assert {"loop", "primitive"} <= set(passed)
    assert report.endswith(f"{len(passed)} passed, 0 failed, {len(rows) - len(passed)} not applicable\n")
    assert "takes no step" not in report, "each tactic has a model that it takes, or says why it cannot"
    assert f"temper {temper.__version__}" in report
    words = set(re.split(r"[\s,;:]+", report))
    assert not words & {getpass.getuser(), socket.gethostname()}
    assert not any(word.startswith("/") for word in words)


def test_python_gets_the_checks_and_the_report():
    result = temper.self_test("cpu", ["winograd", "gemm"])
    assert result
    assert [(check.tactic, check.verdict) for check in result.checks] == [("winograd", "passed"), ("gemm", "passed")]
    assert all(check.detail in result.report for check in result.checks)


def test_it_goes_on_after_a_process_dies(command, tmp_path):
    wrapper = tmp_path / "a wrapper"
    cases = "gemm) kill -KILL $$;; loop) exit 3;; winograd) exit 0;; depthwise) echo 'passed: so far'; exit 1;;"
    wrapper.write_text(f'#!/bin/sh\ncase $3 in {cases} esac\nexec "{command}" "$@"\n')
    wrapper.chmod(0o755)
    result = temper.self_test("cpu", ["gemm", "loop", "winograd", "depthwise", "attention"], command=wrapper)
    assert not result
    assert [check.detail for check in result.checks[:4]] == [
        "its process was ended by signal 9",
        "its process exited with status 3",
        "its process gave no verdict",
        "its process exited with status 1",
    ]
    assert result.report.endswith("1 passed, 4 failed, 0 not applicable\n")


def test_a_device_that_does_not_open_is_a_failure_with_a_report(cli):
    done = cli("doctor", "--self-test", "--device", "cuda:99", status=1)
    assert re.search(r"^device +failed +\S", done.stdout, re.MULTILINE)
    assert "NVRTC" in done.stdout


def test_bad_arguments_are_errors(cli):
    assert (
        'no tactic "gem", but these: loop'
        in cli("doctor", "--self-test", "--device=cpu", "--tactic=gem", status=1).stderr
    )
    assert "need --self-test" in cli("doctor", "--device", "cpu", status=2).stderr
    with pytest.raises(temper.Error, match="not one of auto"):
        temper.self_test("gpu")
    with pytest.raises(temper.Error, match="cannot start"):
        temper.self_test("cpu", "loop", command=Path("/no/such/temper"))
