"""Whisper-tiny transcribes speech, with the decoder's cache and the encoder's both inside the engine."""

import io
import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download

import temper

MODEL = "openai/whisper-tiny"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PHONEMES = "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ."  # noqa: RUF001
CACHES = [f"{i}.{side}.{part}" for i in range(4) for side in ("decoder", "encoder") for part in ("key", "value")]


def speech():
    """At 16 kHz, from a text-to-speech model without its noise."""
    model, settings = (hf_hub_download("rhasspy/piper-voices", VOICE + end) for end in ("", ".json"))
    settings = json.loads(Path(settings).read_text(encoding="utf-8"))
    ids = [settings["phoneme_id_map"][sign][0] for sign in "_".join(f"^{PHONEMES}$")]
    inputs = {"input": np.int64([ids]), "input_lengths": np.int64([len(ids)]), "scales": np.float32([0, 1, 0])}
    wave = onnxruntime.InferenceSession(model).run(None, inputs)[0].ravel()
    return np.interp(np.arange(0, len(wave), settings["audio"]["sample_rate"] / 16000), np.arange(len(wave)), wave)


class Decoder(torch.nn.Module):
    """The first run of transformers' decoder, or with `past` a later one."""

    def __init__(self, whisper):
        super().__init__()
        self.decoder, self.head = whisper.model.decoder, whisper.proj_out

    def forward(self, ids, audio, *past):
        def heads(x):
            return x.reshape(x.shape[0], x.shape[1], 6, 64).transpose(1, 2)

        def attend(layer, x, keys, values, is_causal=False):
            y = torch.nn.functional.scaled_dot_product_attention(
                heads(layer.q_proj(x)), keys, values, is_causal=is_causal
            )
            return layer.out_proj(y.transpose(1, 2).flatten(2))

        positions = torch.arange(ids.shape[1]) + (past[0].shape[2] if past else 0)
        x, present = self.decoder.embed_tokens(ids) + self.decoder.embed_positions.weight[positions], []
        for i, layer in enumerate(self.decoder.layers):
            normed, own, cross = layer.self_attn_layer_norm(x), layer.self_attn, layer.encoder_attn
            rows = [heads(own.k_proj(normed)), heads(own.v_proj(normed))]
            if past:
                rows = [torch.cat(pair, 2) for pair in zip(past[4 * i :], rows, strict=False)]
            encoded = past[4 * i + 2 : 4 * i + 4] or (heads(cross.k_proj(audio)), heads(cross.v_proj(audio)))
            x = x + attend(own, normed, *rows, is_causal=not past)
            x = x + attend(cross, layer.encoder_attn_layer_norm(x), *encoded)
            x = x + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(x))))
            present += [*rows, *(torch.zeros(0, 6, 1, 64) if past else each for each in encoded)]
        return self.head(self.decoder.layer_norm(x)), *present


def exported(module, inputs, outputs, axes):
    file = io.BytesIO()
    names = {"input_names": list(inputs), "output_names": outputs, "dynamic_axes": axes}
    torch.onnx.export(module, tuple(inputs.values()), file, **names, opset_version=18, dynamo=False)
    return onnx.load_from_string(file.getvalue())


def merged_decoder(whisper):
    """In the form that Optimum gives, which needs an older transformers than these tests have."""
    inputs = {"input_ids": torch.zeros(1, 2, dtype=torch.int64), "encoder_hidden_states": torch.zeros(1, 1500, 384)}
    past = {f"past_key_values.{name}": torch.zeros(1, 6, 3 if "decoder" in name else 1500, 64) for name in CACHES}
    axes = {"input_ids": {1: "length"}} | {name: {2: "past"} for name in past if "decoder" in name}
    outputs = ["logits", *(f"present.{name}" for name in CACHES)]
    ports, weights, branches = {}, {}, {}
    for branch, given in {"else_branch": inputs, "then_branch": inputs | past}.items():
        model = exported(Decoder(whisper), given, outputs, {name: axes[name] for name in axes if name in given})
        graph = onnx.compose.add_prefix_graph(model.graph, branch, rename_inputs=False)
        for output in graph.output:
            output.type.tensor_type.ClearField("shape")
        ports |= {port.name: port for port in graph.input}
        weights |= {weight.name: weight for weight in graph.initializer}
        branches[branch] = onnx.helper.make_graph(graph.node, branch, [], graph.output)
    flag = onnx.helper.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1])
    results = [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs]
    node = onnx.helper.make_node("If", [flag.name], outputs, **branches)
    graph = onnx.helper.make_graph([node], "merged", [*ports.values(), flag], results, weights.values())
    return onnx.helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)


@pytest.mark.filterwarnings("ignore")
def test_it_gives_the_tokens_of_transformers():
    processor = transformers.AutoProcessor.from_pretrained(MODEL)
    whisper = transformers.WhisperForConditionalGeneration.from_pretrained(MODEL).eval()
    features = processor(speech(), sampling_rate=16000, return_tensors="pt").input_features
    settings = {"language": "en", "task": "transcribe", "suppress_tokens": [], "begin_suppress_tokens": []}
    expected = whisper.generate(features, **settings, return_dict_in_generate=True).sequences[0].tolist()
    assert "the quick brown" in processor.decode(expected).lower()
    check_transcript(whisper, features, expected, time_budget=0)


def check_transcript(whisper, features, expected, **options):
    """The first four tokens are the prompt."""
    encoder = temper.build(exported(whisper.model.encoder, {"features": features}, ["audio"], {}), **options)
    decoder = temper.build(merged_decoder(whisper), states={"present.*": "past_key_values.*"}, **options)
    assert [port.name for port in decoder.outputs] == ["logits"] and len(decoder.states) == len(CACHES)
    assert decoder.memory.state_bytes == 4 * 2 * 384 * 4 * (1500 + 128)  # One copy of each cache.

    audio, context = encoder.run({"features": features.numpy()})["audio"], decoder.create_context()
    for _ in range(2):
        new = tokens = expected[:4]
        while len(tokens) < len(expected):
            inputs = {"input_ids": [new], "encoder_hidden_states": audio, "use_cache_branch": [len(tokens) > 4]}
            new = [int(context.run(inputs)["logits"][0, -1].argmax())]
            tokens = tokens + new
        assert tokens == expected
