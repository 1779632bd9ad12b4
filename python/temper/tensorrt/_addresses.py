"""Tensors at addresses, which do not say whose memory they are in."""

import ctypes
import os
from collections.abc import Sequence

from temper import Engine, Error, _native

_CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2
_CU_POINTER_ATTRIBUTE_IS_MANAGED = 8
_CU_MEMORYTYPE_DEVICE = 2


def _is_only_on_gpu(address: int) -> bool:
    try:
        driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    except OSError:
        return False  # Nothing in this process has allocated on a GPU.

    def attribute(number: int) -> int:
        value = ctypes.c_uint()
        failed = driver.cuPointerGetAttribute(ctypes.byref(value), number, ctypes.c_uint64(address))
        return 0 if failed else value.value

    is_on_gpu = attribute(_CU_POINTER_ATTRIBUTE_MEMORY_TYPE) == _CU_MEMORYTYPE_DEVICE
    return is_on_gpu and not attribute(_CU_POINTER_ATTRIBUTE_IS_MANAGED)


class Addresses:
    """They are taken to be on the engine's device. If that is the CPU, the driver is asked about each new one."""

    def __init__(self, engine: Engine) -> None:
        self._gpu = None if engine.device == "cpu" else int(engine.device.partition(":")[2])
        self._checked: dict[str, int] = {}

    def tensor(self, name: str, address: int, dtype: _native.DType, shape: Sequence[int]) -> _native.Tensor:
        if self._gpu is None and self._checked.get(name) != address:
            if _is_only_on_gpu(address):
                raise Error(
                    f'tensor "{name}" is in the memory of a GPU, but the engine runs on the CPU\n'
                    "note: `temper doctor` says why the GPU cannot be used"
                )
            self._checked[name] = address
        return _native.Tensor.at_address(address, dtype, list(shape), self._gpu)
