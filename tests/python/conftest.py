"""What the Python tests share. They test whichever `temper` Python finds; scripts/test points it at build/python."""

import contextlib
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

import temper

ROOT = Path(__file__).parents[2]
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime would try the network.


def pytest_addoption(parser):
    parser.addoption("--packaging", action="store_true", help="also package the last commit, and test that")
    parser.addoption("--device", default="cpu", help="where the ONNX tests run: cpu or cuda")
    parser.addoption("--run-as", metavar="sm_N", help="with --device cuda: the GPU runs as an older one")
    parser.addoption("--onnx-data", type=Path, help="the folder that onnx_suites.py makes, for another release of onnx")


def pytest_configure(config):
    if architecture := config.getoption("run_as"):
        if config.getoption("device") == "cpu":
            raise pytest.UsageError("--run-as needs --device cuda")
        os.environ["TEMPER_RUN_AS"] = architecture


@pytest.fixture(scope="session", autouse=True)
def private_timing_cache():
    """Keeps the tests' timings out of the user's cache. Yields the environment as it was."""
    original = dict(os.environ)
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        # Downloaded models stay where they are.
        user_cache = Path(original.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        patch.setenv("HF_HOME", original.get("HF_HOME", str(user_cache / "huggingface")))
        patch.setenv("XDG_CACHE_HOME", folder)
        yield original


@pytest.fixture(scope="session")
def device(pytestconfig):
    return pytestconfig.getoption("device")


@pytest.fixture(scope="session")
def command():
    return Path(temper.__file__).parent / "bin" / "temper"


@pytest.fixture
def cli(command, tmp_path):
    """Runs the `temper` command in the test's folder, and checks its exit status."""

    def run(*arguments, status=0, **options):
        line = [command, *map(str, arguments)]
        done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=300, **options)
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture
def serve(command, tmp_path, device):
    """Serves a model, or an engine, under the name `m`."""
    from serving import serving

    with contextlib.ExitStack() as stack:

        def start(model, *options, limits=()):
            engine = model if isinstance(model, temper.Engine) else temper.build(model, device=device, time_budget=0)
            engine.save(tmp_path / "m.temper")
            line = [tmp_path / "m.temper", "--device", device, *options]
            return stack.enter_context(serving(command, *line, limits=limits))

        yield start


@pytest.fixture(scope="session")
def digits():
    """A trained network: image f32[batch,1,8,8] -> probabilities f32[batch,10]."""
    return ROOT / "examples" / "digits" / "digits.onnx"
