"""What the tests of `temper.tensorrt` share. With a GPU the buffers are on it, and without one they are on the host."""

import numpy as np
import pytest
from small_models import identity

import temper
import temper.tensorrt as trt

ON_GPU = temper.build(identity([1]), time_budget=0, timing_cache=False).device != "cpu"


class Buffer:
    def __init__(self, array):
        self.memory = pytest.importorskip("torch").from_numpy(array).cuda() if ON_GPU else array.copy()
        self.address = self.memory.data_ptr() if ON_GPU else self.memory.ctypes.data

    def read(self):
        return self.memory.cpu().numpy() if ON_GPU else self.memory


class Recorder(trt.ILogger):
    def __init__(self):
        trt.ILogger.__init__(self)
        self.text = ""

    def log(self, severity, msg):
        self.text += msg


class Allocator(trt.IOutputAllocator):
    def __init__(self):
        self.buffers, self.shapes = {}, {}

    def reallocate_output(self, tensor_name, memory, size, alignment):
        self.buffers[tensor_name] = Buffer(np.zeros(max(size, 8), np.uint8))
        return self.buffers[tensor_name].address

    def notify_shape(self, tensor_name, shape):
        self.shapes[tensor_name] = tuple(shape)

    def read(self, name, dtype):
        size = trt.volume(self.shapes[name]) * dtype.itemsize
        return self.buffers[name].read()[:size].view(trt.nptype(dtype)).reshape(self.shapes[name])


class Program:
    """A network under construction. It has the methods of the network, and runs on the arrays of its inputs."""

    def __init__(self, flags=1):
        self.logger = Recorder()
        self.builder = trt.Builder(self.logger)
        self.network = self.builder.create_network(flags)
        self.config = self.builder.create_builder_config()
        self.config.flags = 1 << trt.BuilderFlag.DISABLE_TIMING_CACHE
        self.config.builder_optimization_level = 0
        self.arrays = {}

    def __getattr__(self, name):
        return getattr(self.network, name)

    def input(self, array, shape=None):
        name = f"x{len(self.arrays)}"
        self.arrays[name] = np.array(array, order="C")
        return self.network.add_input(name, trt.Weights(array).dtype, np.shape(array) if shape is None else shape)

    def constant(self, values, dtype=None):
        array = np.asarray(values, dtype)
        return self.network.add_constant(array.shape, array).get_output(0)

    def build(self, *results):
        """Each is a tensor, or a layer that stands for all its outputs."""
        for each in results:
            for tensor in [each] if isinstance(each, trt.ITensor) else map(each.get_output, range(each.num_outputs)):
                self.network.mark_output(tensor)
        plan = self.builder.build_serialized_network(self.network, self.config)
        assert plan, self.logger.text
        self.engine = trt.Runtime(self.logger).deserialize_cuda_engine(plan)
        self.context = self.engine.create_execution_context()
        return self

    def run(self, **changes):
        allocator, kept = Allocator(), []
        for name, array in (self.arrays | changes).items():
            kept.append(Buffer(array))
            assert self.context.set_input_shape(name, array.shape), self.logger.text
            self.context.set_tensor_address(name, kept[-1].address)
        names = [self.network.get_output(index).name for index in range(self.network.num_outputs)]
        for name in names:
            self.context.set_output_allocator(name, allocator)
        assert self.context.execute_async_v3(0), self.logger.text
        return [allocator.read(name, self.engine.get_tensor_dtype(name)) for name in names]

    def check(self, *pairs, tolerance=1e-5):
        """Each pair is a tensor or a layer, and the array that it must give, in the shape and type that it said."""
        tensors = [each if isinstance(each, trt.ITensor) else each.get_output(0) for each, _ in pairs]
        said = [(tensor.shape, tensor.dtype) for tensor in tensors]
        for index, result in enumerate(self.build(*tensors).run()):
            wanted, (shape, dtype) = np.asarray(pairs[index][1]), said[index]
            assert result.shape == wanted.shape, f"result {index}"
            assert all(size in (-1, actual) for size, actual in zip(shape, result.shape, strict=True))
            assert result.dtype == trt.nptype(dtype)
            np.testing.assert_allclose(result, wanted, atol=tolerance, rtol=tolerance, err_msg=f"result {index}")

    def fails(self, *results):
        for each in results:
            self.network.mark_output(each.get_output(0))
        assert self.builder.build_serialized_network(self.network, self.config) is None
        return self.logger.text


def changed(layer, **settings):
    for name, value in settings.items():
        setattr(layer, name, value)
    return layer
