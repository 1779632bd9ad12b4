"""Running a folder in the layout of ONNX's test data: model.onnx, and test_data_set_N/{input,output}_K.pb."""

import numpy as np
import onnx
from onnx import numpy_helper

from temper import onnx_backend


def read_value(path, declared_type):
    kind = declared_type.WhichOneof("value")
    message, convert = {
        "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
        "optional_type": (onnx.OptionalProto, numpy_helper.to_optional),
        "tensor_type": (onnx.TensorProto, numpy_helper.to_array),
    }[kind]
    return convert(message.FromString(path.read_bytes()))


def assert_matches(actual, expected, rtol, atol):
    """Floats agree within the tolerances. Everything else, types and shapes included, agrees exactly."""
    if expected is None or isinstance(expected, list):
        assert type(actual) is type(expected)
        for each, wanted in zip(actual or (), expected or (), strict=True):
            assert_matches(each, wanted, rtol, atol)
        return
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if "float" not in expected.dtype.name:
        np.testing.assert_array_equal(actual, expected)
        return
    if expected.dtype.name == "bfloat16":
        rtol = max(rtol, 2**-6)  # As in ONNX's runner: two units in the last place.
    np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), rtol, atol)


def run_case(folder, device, rtol=1e-3, atol=1e-7, **options):
    """The default tolerances are those of ONNX's runner."""
    graph = onnx.load(folder / "model.onnx", load_external_data=False).graph
    weights = {weight.name for weight in graph.initializer}
    inputs = [port for port in graph.input if port.name not in weights]
    prepared = onnx_backend.prepare(folder / "model.onnx", device, **options)
    data_sets = sorted(folder.glob("test_data_set_*"))
    assert data_sets
    for data in data_sets:
        results = prepared.run([read_value(data / f"input_{i}.pb", port.type) for i, port in enumerate(inputs)])
        for i, (result, port) in enumerate(zip(results, graph.output, strict=True)):
            assert_matches(result, read_value(data / f"output_{i}.pb", port.type), rtol, atol)
