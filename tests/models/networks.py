"""Published networks as ONNX files, each with a series of inputs of different sizes.

A network is a function of a folder for exported files. It returns the model's path, and a generator of inputs which is
sent the outputs for the inputs that it last gave.
"""

import numpy as np
from huggingface_hub import hf_hub_download

NETWORKS = {}
UNQUANTISED = {"minilm_quantised": lambda: hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")}


def network(function):
    NETWORKS[function.__name__] = function
    return function


def each(inputs):
    for one in inputs:  # noqa: UP028 (`yield from` would forward what is sent)
        yield one


def normal(*shape):
    return np.random.standard_normal(shape).astype(np.float32)


def tokens(*shape):
    return np.random.randint(1000, 20000, shape)


def padding_mask(batch, length):
    """Each row is two tokens shorter than the one before."""
    return (np.arange(length) < length - 2 * np.arange(batch)[:, None]).astype(np.int64)


def exported(path, load, forward, example, open_axes, outputs):
    """Traces `forward(load(), *example.values())`, unless the file is there already."""
    if path.exists():
        return path
    import torch

    class Wrapper(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = load()

        def forward(self, *inputs):
            return forward(self.model, *inputs)

    arguments = tuple(map(torch.from_numpy, example.values()))
    names = {"input_names": list(example), "output_names": outputs, "dynamic_axes": open_axes}
    torch.onnx.export(Wrapper().eval(), arguments, path, opset_version=17, dynamo=False, **names)
    return path


def pretrained(kind, name):
    def load():
        import transformers

        return getattr(transformers, kind).from_pretrained(name, attn_implementation="eager")

    return load


def sentences(*sizes, with_types=False):
    for size in sizes:
        types = {"token_type_ids": np.zeros(size, np.int64)} if with_types else {}
        yield {"input_ids": tokens(*size), "attention_mask": padding_mask(*size), **types}


def image_classifier(path, load, forward):
    exported(path, load, forward, {"x": normal(1, 3, 224, 224)}, {"x": {0: "batch"}}, ["logits"])
    return path, each({"x": normal(batch, 3, 224, 224)} for batch in (1, 3))


@network
def resnet50(folder):
    def load():
        import timm

        return timm.create_model("resnet50.a1_in1k", pretrained=True)

    return image_classifier(folder / "pretrained-resnet50.onnx", load, lambda model, x: model(x))


@network
def vit(folder):
    load = pretrained("ViTForImageClassification", "google/vit-base-patch16-224")
    return image_classifier(folder / "pretrained-vit.onnx", load, lambda model, x: model(x).logits)


@network
def bert(folder):
    example = next(sentences((2, 16)))
    path = exported(
        folder / "pretrained-bert.onnx",
        pretrained("BertModel", "google-bert/bert-base-uncased"),
        lambda model, ids, mask: model(input_ids=ids, attention_mask=mask).to_tuple(),
        example,
        {name: {0: "batch", 1: "length"} for name in example},
        ["hidden", "pooled"],
    )
    return path, sentences((1, 128), (3, 21))


@network
def minilm(folder):
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), sentences((1, 128), (5, 37), with_types=True)


@network
def minilm_quantised(folder):
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    return path, sentences((1, 7), (3, 40), (2, 20), (1, 128), with_types=True)


@network
def piper(folder):
    path = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    without_noise = np.float32([0, 1, 0])
    return path, each(
        {"input": np.random.randint(1, 60, (1, length)), "input_lengths": np.array([length]), "scales": without_noise}
        for length in (3, 25)
    )


def detector(path, kind, sizes, **options):
    """With its post-processing. torchvision's trained weights are not on the model hub, so these are random."""

    def load():
        import torch
        import torchvision

        torch.manual_seed(0)
        model = getattr(torchvision.models.detection, kind)(
            weights=None, weights_backbone=None, num_classes=5, **options
        )
        for layer in model.modules():  # Fresh batch norms take their statistics from one pass.
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = None
        with torch.no_grad():
            model.backbone(torch.randn(4, 3, 160, 160))
        return model

    def forward(model, image):
        return tuple(model([image])[0][name] for name in ("boxes", "scores", "labels"))

    images = [{"image": np.random.rand(3, *size).astype(np.float32)} for size in sizes]
    return exported(path, load, forward, images[0], {"image": {1: "h", 2: "w"}}, ["boxes", "scores", "labels"]), each(
        images
    )


@network
def ssdlite(folder):
    return detector(
        folder / "ssdlite.onnx", "ssdlite320_mobilenet_v3_large", [(320, 320), (240, 400)], detections_per_img=20
    )


@network
def faster_rcnn(folder):
    options = {"min_size": 224, "max_size": 320, "rpn_post_nms_top_n_test": 100, "box_detections_per_img": 20}
    return detector(folder / "faster-rcnn.onnx", "fasterrcnn_resnet50_fpn", [(224, 224), (200, 300)], **options)


@network
def whisper(folder):
    inputs = [{"features": normal(batch, 80, 3000), "ids": tokens(batch, length)} for batch, length in ((1, 4), (2, 9))]
    return exported(
        folder / "whisper-tiny.onnx",
        pretrained("WhisperForConditionalGeneration", "openai/whisper-tiny"),
        lambda model, features, ids: model(features, None, ids, ids >= 0, use_cache=False).logits,
        inputs[0],
        {"features": {0: "batch"}, "ids": {0: "batch", 1: "length"}},
        ["logits"],
    ), each(inputs)


@network
def detr(folder):
    inputs = [{"image": normal(1, 3, 224, 256)}, {"image": normal(2, 3, 190, 161)}]
    return exported(
        folder / "detr-resnet-50.onnx",
        pretrained("DetrForObjectDetection", "facebook/detr-resnet-50"),
        lambda model, image: model(image)[:2],
        inputs[0],
        {"image": {0: "batch", 2: "h", 3: "w"}},
        ["logits", "boxes"],
    ), each(inputs)


@network
def t5(folder):
    inputs = [
        {"ids": tokens(batch, source), "mask": padding_mask(batch, source), "target": tokens(batch, target)}
        for batch, source, target in ((2, 12, 5), (3, 150, 20))
    ]
    return exported(
        folder / "t5-small.onnx",
        pretrained("T5ForConditionalGeneration", "google-t5/t5-small"),
        lambda model, ids, mask, target: model(ids, mask, target, use_cache=False).logits,
        inputs[0],
        {"ids": {0: "batch", 1: "source"}, "mask": {0: "batch", 1: "source"}, "target": {0: "batch", 1: "target"}},
        ["logits"],
    ), each(inputs)


@network
def wav2vec2(folder):
    inputs = [{"audio": normal(1, 16000)}, {"audio": normal(2, 23456)}]
    return exported(
        folder / "wav2vec2-base.onnx",
        pretrained("Wav2Vec2ForCTC", "facebook/wav2vec2-base-960h"),
        lambda model, audio: model(audio).logits,
        inputs[0],
        {"audio": {0: "batch", 1: "samples"}},
        ["logits"],
    ), each(inputs)


@network
def gpt2(folder):
    """A prompt and then 32 greedy steps with a cache of keys and values, at two batch sizes."""
    caches = [f"{part}{layer}" for layer in range(12) for part in ("key", "value")]

    def forward(model, ids, mask, positions, *past):
        from transformers import DynamicCache

        cache = DynamicCache()
        for layer in range(12):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = model(ids, past_key_values=cache, attention_mask=mask, position_ids=positions, use_cache=True).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    def step(ids, past):
        batch, earlier, total = len(ids), past[0].shape[2], past[0].shape[2] + ids.shape[1]
        positions = np.tile(np.arange(earlier, total), (batch, 1))
        return {"ids": ids, "mask": np.ones((batch, total), np.int64), "positions": positions} | dict(
            zip(caches, past, strict=True)
        )

    def decode():
        for batch, length in ((1, 6), (2, 11)):
            ids, past = tokens(batch, length), [normal(batch, 12, 0, 64)] * 24
            for _ in range(33):
                logits, *past = yield step(ids, past)
                ids = logits[:, -1:].argmax(-1)

    open_axes = {
        "ids": {0: "batch", 1: "length"},
        "mask": {0: "batch", 1: "total"},
        "positions": {0: "batch", 1: "length"},
    }
    return exported(
        folder / "gpt2.onnx",
        pretrained("GPT2LMHeadModel", "openai-community/gpt2"),
        forward,
        step(tokens(2, 3), [normal(2, 12, 4, 64) for _ in caches]),
        open_axes | {name: {0: "batch", 2: "past"} for name in caches},
        ["logits", *(f"next_{name}" for name in caches)],
    ), decode()
