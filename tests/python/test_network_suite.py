"""ONNX's node cases, defined layer by layer. A network accepts what a file may hold, and knows its shapes."""

import onnx
import pytest
from onnx import helper, numpy_helper
from onnx_suites import suites_folder

import temper


def attribute_value(network, attribute, names):
    value = helper.get_attribute_value(attribute)
    if isinstance(value, onnx.GraphProto):
        return define(network.subgraph(), value, dict(names))
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    if attribute.type == attribute.STRINGS:
        return [each.decode() for each in value]
    return value.decode() if isinstance(value, bytes) else value


def define(network, graph, names):
    for tensor in graph.initializer:
        names[tensor.name] = network.weight(numpy_helper.to_array(tensor))
    for port in graph.input:
        declared = port.type.tensor_type
        shape = [dim.dim_value if dim.HasField("dim_value") else dim.dim_param for dim in declared.shape.dim]
        names[port.name] = network.input("", helper.tensor_dtype_to_np_dtype(declared.elem_type), shape)
    for node in graph.node:
        attributes = {each.name: attribute_value(network, each, names) for each in node.attribute}
        op = f"{node.domain}::{node.op_type}"
        results = network.add_multiple(len(node.output), op, *map(names.get, node.input), **attributes)
        names.update((name, result) for name, result in zip(node.output, results, strict=True) if name)
    for port in graph.output:
        network.mark_output(names[port.name])
    return network


def has_only_numbers(graph):
    codes = {port.type.tensor_type.elem_type for port in [*graph.input, *graph.output]}
    return codes.isdisjoint({onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING})


def fits(info, array):
    sizes = zip(info.shape, array.shape, strict=True)
    return info.dtype == array.dtype and all(isinstance(size, str) or size == actual for size, actual in sizes)


def test_layers_have_the_types_and_shapes_of_the_node_cases(pytestconfig):
    checked = 0
    for case in sorted((suites_folder(pytestconfig) / "node").iterdir()):
        model = onnx.load(case / "model.onnx")
        # The expansions of functions have subgraphs whose inputs have no types.
        if "_expanded" in case.name or not has_only_numbers(model.graph):
            continue
        names = {}
        opset = next((each.version for each in model.opset_import if each.domain == ""), 21)
        try:
            network = define(temper.Network(opset), model.graph, names)
        except temper.Error:
            with pytest.raises(temper.Error):
                temper.build(case / "model.onnx", device="cpu", time_budget=0)
            continue
        for index, port in enumerate(model.graph.output):
            expected = numpy_helper.to_array(onnx.load_tensor(case / f"test_data_set_0/output_{index}.pb"))
            try:
                info = network.info(names[port.name])
            except temper.Error as error:
                assert "only known at run time" in str(error), case.name
                continue
            assert fits(info, expected), case.name
            checked += 1
    assert checked > 1000
