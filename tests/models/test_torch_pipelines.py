"""Pretrained models in their libraries' own pipelines, with Temper in the place of PyTorch. Downloads about 1 GB.

PYTHONPATH=build/python pytest tests/models/test_torch_pipelines.py
"""

import logging

import numpy as np
import pytest

import temper

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
Image = pytest.importorskip("PIL.Image")

AUTO = torch.export.Dim.AUTO
OPTIONS = {"time_budget": 0, "cache": False, "fallback": False}
TEXTS = ["Ada Lovelace wrote her notes in London.", "What a dull and tiresome film this turned out to be, alas."]


@pytest.fixture(autouse=True)
def inference(caplog):
    caplog.set_level(logging.INFO, "temper.torch")
    torch.compiler.reset()
    with torch.no_grad():
        yield


@pytest.fixture
def picture():
    rows, columns = np.mgrid[:300, :400]
    return Image.fromarray(np.stack([rows, columns * 2, np.hypot(rows - 150, columns - 200) * 4], -1).astype(np.uint8))


def standing_in(model, inputs, dynamic_axes):
    shapes = {name: dict.fromkeys(dynamic_axes, AUTO) for name in inputs}
    engine = temper.build(model, example_inputs=dict(inputs), dynamic_shapes=shapes, device="cpu", time_budget=0)
    return temper.torch.Module(engine, like=model)


def assert_same(actual, expected):
    for ours, theirs in zip(*map(torch.utils._pytree.tree_leaves, (actual, expected)), strict=True):
        assert ours == (pytest.approx(theirs, abs=1e-4) if isinstance(theirs, float | np.floating) else theirs)


def test_distilbert_classifies_text_as_a_module():
    pipeline = transformers.pipeline(
        model="distilbert/distilbert-base-uncased-finetuned-sst-2-english", task="text-classification", device="cpu"
    )
    expected = pipeline(TEXTS, top_k=None)
    pipeline.model = standing_in(pipeline.model, pipeline.tokenizer(TEXTS, padding=True, return_tensors="pt"), (0, 1))
    assert_same(pipeline(TEXTS, top_k=None), expected)


def test_resnet_classifies_an_image_as_a_module(picture):
    pipeline = transformers.pipeline("image-classification", "microsoft/resnet-50", device="cpu")
    expected = pipeline(picture)
    pipeline.model = standing_in(pipeline.model, {"pixel_values": torch.randn(2, 3, 224, 224)}, (0,))
    assert_same(pipeline(picture), expected)


def test_dinov2_extracts_features_compiled(picture, caplog):
    pipeline = transformers.pipeline("image-feature-extraction", "facebook/dinov2-small", device="cpu")
    expected = pipeline(picture, return_tensors=True)
    pipeline.model.compile(backend="temper", options=OPTIONS)
    assert (pipeline(picture, return_tensors=True) - expected).abs().max() < 1e-4 * expected.abs().max()
    assert "built" in caplog.text


def test_gpt2_generates_text_compiled(caplog):
    pipeline = transformers.pipeline("text-generation", "distilbert/distilgpt2", device="cpu")
    expected = pipeline(TEXTS[0], max_new_tokens=16, do_sample=False)
    pipeline.model.compile(backend="temper", options=OPTIONS)
    assert pipeline(TEXTS[0], max_new_tokens=16, do_sample=False) == expected
    assert "built" in caplog.text


def test_whisper_transcribes_with_its_encoder_compiled(caplog):
    pipeline = transformers.pipeline("automatic-speech-recognition", "openai/whisper-tiny", device="cpu")
    sound = np.sin(np.arange(16000, dtype=np.float32) ** 1.2 / 40)
    settings = {"generate_kwargs": {"max_new_tokens": 6, "num_beams": 1, "language": "en"}}
    encoder, states = pipeline.model.get_encoder(), []
    encoder.register_forward_hook(lambda _, __, result: states.append(result.last_hidden_state))
    expected = pipeline(sound, **settings)
    encoder.forward = torch.compile(encoder.forward, backend="temper", options=OPTIONS)
    assert pipeline(sound, **settings) == expected
    assert (states[-1] - states[0]).abs().max() < 1e-4 * states[0].abs().max()
    assert "built" in caplog.text


def test_timm_classifies_an_image_with_its_own_transform(picture):
    timm = pytest.importorskip("timm")
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    batch = timm.data.create_transform(**timm.data.resolve_model_data_config(model))(picture)[None]
    torch.testing.assert_close(standing_in(model, {"x": batch}, ())(batch), model(batch), rtol=1e-4, atol=1e-4)


def test_a_module_stands_in_for_a_pipelines_unet():
    """With random weights, since a trained one takes gigabytes."""
    diffusers = pytest.importorskip("diffusers")
    from architectures import ARCHITECTURES

    torch.manual_seed(0)
    unet, vae = (ARCHITECTURES[f"diffusers/{name}"]()[0].eval() for name in ("unet", "vae"))
    absent = dict.fromkeys(("text_encoder", "tokenizer", "safety_checker", "feature_extractor"))
    pipeline = diffusers.StableDiffusionPipeline(vae=vae, unet=unet, scheduler=diffusers.DDIMScheduler(), **absent)
    prompts = {"prompt_embeds": torch.randn(1, 7, 24), "negative_prompt_embeds": torch.randn(1, 7, 24)}

    def draw():
        settings = {"height": 16, "width": 16, "num_inference_steps": 3, "output_type": "pt"}
        return pipeline(**prompts, **settings, generator=torch.manual_seed(0)).images

    expected = draw()
    inputs = (torch.randn(2, 4, 8, 8), torch.tensor(1), torch.randn(2, 7, 24))
    pipeline.unet = temper.torch.Module(temper.build(unet, example_inputs=inputs, device="cpu", time_budget=0))
    torch.testing.assert_close(draw(), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_a_static_cache_becomes_states(name):
    from architectures import ARCHITECTURES, randomise
    from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

    torch.manual_seed(0)
    model, tokens = ARCHITECTURES[f"transformers/{name}"]()[0], torch.randint(3, 100, (1, 9))
    randomise(model, {})
    expected = model(tokens).logits
    model.config.use_cache = True
    model.generation_config = transformers.GenerationConfig(use_cache=True, cache_implementation="static")
    decoder = TorchExportableModuleWithStaticCache(model, batch_size=1, max_cache_len=16, device="cpu")
    example, shapes = {"input_ids": tokens[:, :3], "cache_position": torch.arange(3)}, [{1: AUTO}, {0: AUTO}]
    engine = temper.build(decoder, example_inputs=example, dynamic_shapes=shapes, device="cpu", time_budget=0)
    assert len(engine.states) >= 4
    module = temper.torch.Module(engine)
    logits = [module(tokens[:, places], cache_position=places) for places in torch.arange(9).split([5, 1, 1, 2])]
    torch.testing.assert_close(torch.cat(logits, 1), expected, rtol=1e-4, atol=1e-4)
