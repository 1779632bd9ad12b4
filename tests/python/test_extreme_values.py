"""ONNX's node tests with one number, size or operand made absurd. Each must run or get a proper error.

By default a sample is tried. `TEMPER_TEST_SEEDS=first:count` makes a longer run.
"""

import os
import random

import numpy as np
import onnx
from confined import is_clean, outcome_of
from onnx import numpy_helper
from onnx_suites import suites_folder

import temper

INTEGERS = [0, 0, 1, -1, -1, 2, -2, 3, 7, -7, 2**31, -(2**31), 2**32 + 1, 2**62, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -1.0, 1e-30, 1e30, float("inf"), float("-inf"), float("nan")]
# With these, a number sets how long a valid model runs.
UNBOUNDED = {"Loop", "Scan"}


def load_case(folder):
    model = onnx.load(folder / "model.onnx")
    ports = [*model.graph.input, *model.graph.output]
    if any(port.type.tensor_type.elem_type in (onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING) for port in ports):
        return None
    if any(node.op_type in UNBOUNDED for node in model.graph.node):
        return None
    inputs = {
        port.name: numpy_helper.to_array(onnx.load_tensor(folder / "test_data_set_0" / f"input_{index}.pb")).copy()
        for index, port in enumerate(model.graph.input)
    }
    return model, inputs


def spoil_attribute(dice, model, _inputs):
    attributes = [attribute for node in model.graph.node for attribute in node.attribute]
    attribute = dice.choice(attributes or [onnx.AttributeProto()])
    if attribute.ints and dice.random() < 0.2:
        attribute.ints.pop()
    elif attribute.ints:
        attribute.ints[dice.randrange(len(attribute.ints))] = dice.choice(INTEGERS)
    elif attribute.type == onnx.AttributeProto.FLOAT:
        attribute.f = dice.choice(FLOATS)
    else:
        attribute.i = dice.choice(INTEGERS)


def spoil_element(dice, _model, inputs):
    values = [value for value in inputs.values() if value.size and value.dtype.kind in "if"]
    if values:
        value = min(dice.choices(values, k=2), key=np.size)  # Small operands are the sizes, axes and scales.
        with np.errstate(all="ignore"):
            extreme = np.array(dice.choice(INTEGERS if value.dtype.kind == "i" else FLOATS)).astype(value.dtype)
        value.flat[dice.randrange(value.size)] = extreme


def spoil_shape(dice, _model, inputs):
    for name in dice.sample(sorted(inputs), min(1, len(inputs))):
        shape = list(inputs[name].shape)
        at = dice.randint(0, len(shape))
        shape[at : at + dice.randint(0, 1)] = dice.choice([[], [0], [0], [1], [2], [5]])
        inputs[name] = np.resize(inputs[name], shape)


def spoil_operand(dice, model, inputs):
    node = dice.choice(model.graph.node)
    if node.input:
        node.input[dice.randrange(len(node.input))] = dice.choice(["", *inputs])


def declare_inputs(dice, model, inputs):
    """Each becomes a constant, or an input of fixed or of open shape."""
    del model.graph.input[:]
    for port in model.graph.output:
        port.type.tensor_type.ClearField("shape")
    for name, value in list(inputs.items()):
        if dice.random() < (0.6 if value.size <= 8 else 0.2):
            model.graph.initializer.append(numpy_helper.from_array(inputs.pop(name), name))
            continue
        shape = value.shape if dice.random() < 0.6 else [None] * value.ndim
        dtype = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, shape))


def spoiled_case(seed, folders):
    dice = random.Random(seed)
    case = None
    while case is None:
        folder = dice.choice(folders)
        case = load_case(folder)
    for _ in range(dice.choice([1, 1, 2])):
        dice.choice([spoil_attribute, spoil_attribute, spoil_element, spoil_element, spoil_shape, spoil_operand])(
            dice, *case
        )
    declare_inputs(dice, *case)
    return folder.name, *case


def build_load_and_run(model, inputs):
    engine = temper.build(model.SerializeToString(), device="cpu", threads=1, time_budget=0, timing_cache=False)
    temper.load(engine.serialize(), device="cpu", threads=1, strict=True).run(inputs)


def test_absurd_values_never_crash(pytestconfig):
    first, count = map(int, os.environ.get("TEMPER_TEST_SEEDS", "0:300").split(":"))
    folders = sorted(folder for folder in suites_folder(pytestconfig).glob("node/*") if "expanded" not in folder.name)
    faults = []
    for seed in range(first, first + count):
        name, model, inputs = spoiled_case(seed, folders)
        outcome = outcome_of(lambda model=model, inputs=inputs: build_load_and_run(model, inputs), seconds=5)
        if not is_clean(outcome):
            faults.append(f"seed {seed}, {name}: {outcome}")
    assert not faults, "\n".join(faults)
