"""Greedy tokens equal those of `transformers`, or the model is refused. tests/models/compare_llms.py tries more."""

import json

import pytest

import temper

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from llm_models import build, finished, greedy_tokens, prompt_of, random_model, save  # noqa: E402

ALTERNATING = {"sliding_window": 12, "layer_types": ["sliding_attention", "full_attention"]}
SERVED = {
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "mlp_only_layers": [0]},
    "gemma2": {**ALTERNATING, "attn_logit_softcapping": 2.0, "query_pre_attn_scalar": 5, "tie_word_embeddings": False},
}


@pytest.mark.parametrize("kind", SERVED)
def test_greedy_tokens_equal_those_of_transformers(kind, tmp_path, device):
    reference = random_model(kind, **SERVED[kind])
    model = build(save(reference, tmp_path), device=device)
    prompts = [prompt_of(1), prompt_of(9, 1), prompt_of(300, 2)]
    generations = [model.generate(prompt, max_tokens=30, stop_tokens=[]) for prompt in prompts]
    assert [finished(each).tokens for each in generations] == [greedy_tokens(reference, each, 30) for each in prompts]


LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [3.0] * 4, "factor": 8.0}
REFUSED = {
    "mamba": ({}, "recurrent"),
    "lfm2": ({"layer_types": ["conv", "full_attention"], "block_multiple_of": 8}, "hybrid|packed"),
    "moshi": ({"sliding_window": 12, "ffn_dim": 64}, "its cache keeps 12"),
    "bloom": ({}, "attention interface|chosen tokens"),
    "llama4_text": ({"attention_chunk_size": 16, "num_local_experts": 2, "intermediate_size_mlp": 32}, "its mask"),
    "llama": ({"rope_parameters": LONG_ROPE | {"original_max_position_embeddings": 64}}, "max_length=64"),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_a_model_that_packing_would_change_is_refused(kind, tmp_path):
    changes, message = REFUSED[kind]
    with pytest.raises(temper.Error, match=message) as raised:
        build(save(random_model(kind, **changes), tmp_path))
    assert raised.value.code == "unsupported"


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "t5"}, "encoder-decoder"),
        ({"model_type": "vit"}, "not a causal language model"),
        ({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}, "never runs"),
        ({"model_type": "llama", "quantization_config": {"quant_method": "gptq", "bits": 4}}, "already quantised"),
        ({"model_type": "gpt2"}, "tokeniser"),
    ],
)
def test_other_folders_are_refused(tmp_path, config, message):
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(temper.Error, match=message):
        build(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_missing_weights_are_not_made_up(tmp_path):
    save(random_model("llama"), tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 3}))
    with pytest.raises(temper.Error, match="lacks 9 weights"):
        build(tmp_path)
