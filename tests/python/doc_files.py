"""Small stand-ins for the reader's own files, which samples in the docs name. One is made if a page mentions it."""

import importlib.util
import re
import shutil

import numpy as np
from doc_samples import ROOT
from legacy import wire
from onnx import ModelProto, TensorProto, helper
from small_models import convolution, model_of, noise
from uff_writer import Uff


def folder_of(name, write):
    def make(path):
        path.mkdir()
        write(path / name)

    return make


def sequences():
    """Appends the optional, if there is one, to the sequence."""
    tensor = helper.make_tensor_type_proto(TensorProto.FLOAT, [None])
    sequence = helper.make_sequence_type_proto(tensor)

    def branch(*nodes):
        return helper.make_graph(nodes, "branch", [], [helper.make_value_info(nodes[-1].output[0], sequence)])

    longer = branch(
        helper.make_node("OptionalGetElement", ["extra"], ["last"]),
        helper.make_node("SequenceInsert", ["items", "last"], ["longer"]),
    )
    same = branch(helper.make_node("Identity", ["items"], ["same"]))
    nodes = [
        helper.make_node("OptionalHasElement", ["extra"], ["has"]),
        helper.make_node("If", ["has"], ["result"], then_branch=longer, else_branch=same),
    ]
    inputs = [
        helper.make_value_info("items", sequence),
        helper.make_value_info("extra", helper.make_optional_type_proto(tensor)),
    ]
    graph = helper.make_graph(nodes, "sequences", inputs, [helper.make_value_info("result", sequence)])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]).SerializeToString()


def median():
    return model_of([helper.make_node("MedianFilter", ["x"], ["y"], domain="example", width=3)], {"x": [2, 5]}, ["y"])


def caffe_weights(**layers):
    def blob(value):
        return wire((7, wire((1, list(value.shape)))), (5, value.tobytes()))

    stored = [wire((1, name), (2, "Convolution"), (7, [*map(blob, blobs)])) for name, blobs in layers.items()]
    return wire((1, "net"), (100, stored))


def caffe_convolution(name, bottom, channels):
    sizes = f"convolution_param {{ num_output: {channels} kernel_size: 1 }}"
    return f'layer {{ name: "{name}" type: "Convolution" bottom: "{bottom}" top: "{name}" {sizes} }}\n'


CAFFE_INPUT = 'input: "data" input_shape { dim: 1 dim: 3 dim: 8 dim: 8 }\n'
FASTER_RCNN = f"""{CAFFE_INPUT} input: "im_info" input_shape {{ dim: 1 dim: 1 dim: 1 dim: 3 }}
{caffe_convolution("scores", "data", 18)} {caffe_convolution("deltas", "data", 36)}
layer {{ name: "ReshapeCTo2" type: "IPlugin" bottom: "scores" top: "pairs" }}
layer {{ name: "softmax" type: "Softmax" bottom: "pairs" top: "chances" }}
layer {{ name: "ReshapeCTo18" type: "IPlugin" bottom: "chances" top: "planes" }}
layer {{ name: "RPROIFused" type: "IPlugin" bottom: "planes" bottom: "deltas" bottom: "data" bottom: "im_info"
         top: "rois" top: "pooled" }}
"""

FROZEN = """node { name: "input" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "predictions" op: "Softmax" input: "input" }
"""


def ssd():
    """It has 5 classes, and says 91."""
    file = Uff()
    parts = [file.input(name, [1, *shape]) for name, shape in [("offsets", [24, 1, 1]), ("scores", [30, 1, 1])]]
    fields = {"shareLocation": 1, "varianceEncodedInTarget": 0, "backgroundLabelId": 0, "topK": 4, "keepTopK": 4}
    fields |= {"confidenceThreshold": 0.5, "nmsThreshold": 0.5, "codeType": 1, "inputOrder": [0, 1, 2]}
    return file.finish(file.plugin("NMS_TRT", *parts, noise(1, 2, 24, 1), name="NMS", numClasses=91, **fields))


def detector():
    """A YOLOv8 head with two classes."""
    nodes = [
        helper.make_node("Conv", ["images", "w"], ["cells"], strides=[8, 8]),
        helper.make_node("Reshape", ["cells", "shape"], ["logits"]),
        helper.make_node("Sigmoid", ["logits"], ["head"]),
    ]
    weights = {"w": noise(6, 3, 8, 8), "shape": np.int64([1, 6, 16])}
    model = ModelProto.FromString(model_of(nodes, {"images": [1, 3, 32, 32]}, ["head"], weights))
    helper.set_model_props(model, {"names": "{0: 'cat', 1: 'dog'}"})
    return model.SerializeToString()


def holding(make):
    return lambda path: path.write_bytes(content if isinstance(content := make(), bytes) else content.encode())


def language_model(path):
    if importlib.util.find_spec("transformers"):
        import llm_models

        llm_models.save(llm_models.random_model("llama", num_hidden_layers=1), path)


STAND_INS = {
    "my-model/": language_model,
    "model.onnx": holding(convolution),
    "sample.npz": lambda path: np.savez(path, x=noise(1, 3, 6, 7)),
    "samples/": folder_of("a.npy", lambda path: np.save(path, noise(1, 3, 6, 7))),
    "photos/": folder_of("a.png", lambda path: shutil.copy(ROOT / "examples/digits/seven.png", path)),
    "yolov8n.onnx": holding(detector),
    "street.png": lambda path: shutil.copy(ROOT / "examples/digits/seven.png", path),
    "sequences.onnx": holding(sequences),
    "median.onnx": holding(median),
    "x.npy": lambda path: np.save(path, noise(2, 5)),
    "deploy.prototxt": holding(lambda: CAFFE_INPUT + caffe_convolution("conv", "data", 4)),
    "net.caffemodel": holding(lambda: caffe_weights(conv=[noise(4, 3, 1, 1), noise(4)])),
    "frozen.pb": holding(lambda: FROZEN),
    "ssd.uff": holding(ssd),
    "faster_rcnn_test_iplugin.prototxt": holding(lambda: FASTER_RCNN),
    "VGG16_faster_rcnn_final.caffemodel": holding(
        lambda: caffe_weights(scores=[noise(18, 3, 1, 1), noise(18)], deltas=[noise(36, 3, 1, 1), noise(36)])
    ),
}


def add_stand_ins(folder, code):
    for name, make in STAND_INS.items():
        if re.search(rf"(?<![\w./-]){re.escape(name)}", code):
            make(folder / name)
