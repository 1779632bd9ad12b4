"""Under WSL2 no device file says that there is an NVIDIA GPU, so the driver is asked. Here it is a stand-in."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from small_models import identity

pytestmark = pytest.mark.skipif(
    any(Path("/dev", name).exists() for name in ("nvidiactl", "nvgpu", "dxg")), reason="this machine has a GPU"
)

# Its GPUs are sm_00, so whoever tries one says that it is too old. Address 4096 is in their memory.
DRIVER = """
static int succeed() { return 0; }
static int count(int* gpus) { *gpus = GPUS; return 0; }
static int start() { return GPUS > 0 ? 0 : 100; }
extern "C" int cuDriverGetVersion(int* version) { *version = 12080; return 0; }
extern "C" int cuPointerGetAttribute(unsigned* value, int attribute, unsigned long address) {
  *value = attribute == 2 ? 2 : 0;
  return address == 4096 ? 0 : 1;
}
extern "C" int cuGetProcAddress_v2(const char* name, void** function) {
  const auto is = [&](const char* other) { return __builtin_strcmp(name, other) == 0; };
  *function = is("cuDeviceGetCount") ? (void*)count : is("cuInit") ? (void*)start : (void*)succeed;
  if (is("cuGetErrorName") || is("cuGetErrorString")) *function = (void*)start;
  if (is("cuDriverGetVersion")) *function = (void*)cuDriverGetVersion;
  return 0;
}
"""

SCRIPT = """
import numpy as np, temper, temper.tensorrt as trt
plan = temper.build("model", time_budget=0).serialize()
context = trt.Runtime(trt.Logger()).deserialize_cuda_engine(plan).create_execution_context()
x, y = np.ones(2, np.float32), np.zeros(2, np.float32)
print(context.execute_v2([x.ctypes.data, y.ctypes.data]), context.execute_v2([4096, y.ctypes.data]), y.sum())
"""


@pytest.fixture
def with_driver(tmp_path):
    compiler = os.environ.get("CXX") or shutil.which("c++") or pytest.skip("needs a C++ compiler")
    (tmp_path / "model").write_bytes(identity([2]))

    def environment(gpus):
        flags = ["-shared", "-fPIC", f"-DGPUS={gpus}", "-Wl,-soname,libcuda.so.1", "-o", tmp_path / "libcuda.so.1"]
        subprocess.run([compiler, "-xc++", "-", *flags], input=DRIVER, text=True, check=True)
        return {**os.environ, "LD_LIBRARY_PATH": str(tmp_path)}

    return environment


def test_auto_tries_a_gpu_that_only_the_driver_knows(cli, with_driver):
    environment = with_driver(gpus=1)
    assert "cannot be used: cuda:0 () is sm_0" in cli("inspect", "model", env=environment).stderr
    cli("inspect", "model", "--strict", env=environment, status=1)


def test_a_driver_without_a_gpu_is_no_gpu(cli, with_driver):
    assert "GPU" not in cli("inspect", "model", "--strict", env=with_driver(gpus=0)).stderr


def test_an_engine_on_the_cpu_refuses_a_device_pointer(with_driver, tmp_path):
    line = [sys.executable, "-c", SCRIPT]
    done = subprocess.run(line, cwd=tmp_path, env=with_driver(gpus=1), capture_output=True, text=True)
    assert done.stdout == "True False 2.0\n", done.stderr
    assert 'tensor "x" is in the memory of a GPU' in done.stderr
