"""PyTorch's CUDA tensors in and out, without copies."""

import ctypes
import gc
from pathlib import Path

import pytest
from numpy.testing import assert_allclose
from small_models import convolution, difference, expected, noise

import temper

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def build(model, device="cuda", **options):
    return temper.build(model, device=device, time_budget=0, **options)


def test_gpu_inputs_give_gpu_outputs():
    x = noise(2, 3, 6, 7)
    engine = build(convolution(), precision="fp16", io_type="fp16", io_layout="channels-last")
    on_gpu = torch.from_numpy(x).cuda().half()
    y = torch.from_dlpack(engine.run({"x": on_gpu.contiguous(memory_format=torch.channels_last)})["y"])
    assert y.is_cuda
    assert y.is_contiguous(memory_format=torch.channels_last)
    assert_allclose(y.cpu().numpy(), expected(convolution(), {"x": x}), atol=2e-2)
    with pytest.raises(temper.Error, match="dense in channels-last order"):
        engine.run({"x": on_gpu})


@pytest.mark.parametrize("explicit", [False, True])
def test_a_run_is_ordered_on_the_current_stream(explicit):
    context = build(difference()).create_context()
    a, b, d = (torch.zeros(64, 64, device="cuda") for _ in range(3))
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        for value in range(1, 4):
            torch.cuda._sleep(20_000_000)
            a.fill_(value)
            context.run({"a": a, "b": b}, out={"d": d}, stream=stream if explicit else None)
            assert (d == value).all()


@pytest.mark.parametrize(("built_on", "run_on"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_an_engine_moves_between_devices(built_on, run_on):
    inputs = {"x": noise(2, 3, 6, 7)}
    engine = temper.load(build(convolution(), built_on).serialize(), device=run_on)
    assert_allclose(engine.run(inputs)["y"], expected(convolution(), inputs), atol=1e-5)


def test_a_cpu_engine_refuses_gpu_tensors():
    with pytest.raises(temper.Error, match='input "x"'):
        build(convolution(), "cpu").run({"x": torch.zeros(1, 3, 6, 7, device="cuda")})


def test_the_c_allocator_lets_pytorch_own_the_memory():
    size, pointer, gpu = ctypes.c_size_t, ctypes.c_void_p, ctypes.c_int32
    blocks = {}

    @ctypes.CFUNCTYPE(pointer, size, size, gpu, pointer)
    def allocate(size, _alignment, gpu, _user):
        block = torch.empty(size, dtype=torch.uint8, device=f"cuda:{gpu}")
        blocks[block.data_ptr()] = block
        return block.data_ptr()

    @ctypes.CFUNCTYPE(None, pointer, size, gpu, pointer)
    def release(block, _size, _gpu, _user):
        del blocks[block]

    set_allocator = ctypes.CDLL(Path(temper.__file__).parent / "lib" / "libtemper.so").temper_set_allocator
    on_gpu = 1
    assert set_allocator(on_gpu, (pointer * 3)(ctypes.cast(allocate, pointer), ctypes.cast(release, pointer))) == 0
    try:
        x = noise(2, 3, 6, 7)
        y = torch.from_dlpack(build(convolution()).run({"x": torch.from_numpy(x).cuda()})["y"])
    finally:
        set_allocator(on_gpu, None)
    assert y.data_ptr() in blocks
    assert_allclose(y.cpu().numpy(), expected(convolution(), {"x": x}), atol=1e-5)
    del y
    gc.collect()
    assert blocks == {}
