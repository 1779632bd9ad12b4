"""Builds a tiny random model of each causal architecture of `transformers`, and compares the greedy tokens.

    python tests/models/compare_llms.py [MODEL_TYPE...]

Each must give the library's tokens, in one batch and past a sliding window, or be refused. The status is 1 if one is
wrong. Those whose configuration cannot be made small in a generic way are skipped.
"""

import collections
import sys
import tempfile
import warnings
from pathlib import Path

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

import temper

sys.path.append(str(Path(__file__).parents[1] / "python"))
from llm_models import SIZES, build, finished, greedy_tokens, prompt_of, random_model, save

# For the configurations that have these.
SMALLER = {
    **dict.fromkeys(["num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts"], 4),
    **dict.fromkeys(["num_experts_per_tok", "moe_k", "moe_topk"], 2),
    **dict.fromkeys(["n_group", "topk_group", "first_k_dense_replace"], 1),
    **dict.fromkeys(["moe_intermediate_size", "shared_expert_intermediate_size", "intermediate_size_mlp"], 32),
    **dict.fromkeys(["ffn_dim", "word_embed_proj_dim", "kv_lora_rank", "q_lora_rank"], 32),
    **dict.fromkeys(["qk_rope_head_dim", "qk_nope_head_dim", "v_head_dim", "hidden_size_per_layer_input"], 8),
    "vocab_size_per_layer_input": SIZES["vocab_size"],
    "sliding_window": 12,
}
MOST_PARAMETERS = 20_000_000


def small_model(kind):
    defaults = transformers.AutoConfig.for_model(kind)
    changes = {name: size for name, size in SMALLER.items() if isinstance(getattr(defaults, name, None), int)}
    if hasattr(defaults, "kv_lora_rank"):
        changes["num_key_value_heads"] = SIZES["num_attention_heads"]
    if kinds := list(dict.fromkeys(vars(defaults).get("layer_types") or ())):
        changes["layer_types"] = [kinds[0], kinds[-1]]
    with torch.device("meta"):
        outline = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.for_model(kind, **SIZES | changes)
        )
    if outline.num_parameters() > MOST_PARAMETERS:
        raise ValueError("it is not small")
    return random_model(kind, **changes)


def compare(kind, folder):
    prompts = [prompt_of(3), prompt_of(20, 1)]
    try:
        reference = small_model(kind)
        expected = [greedy_tokens(reference, prompt, 12) for prompt in prompts]
        save(reference, folder)
    except Exception as error:
        return "skipped", repr(error)
    try:
        model = build(folder, cache=False)
    except temper.Error as error:
        return "refused", str(error)
    generations = [model.generate(prompt, max_tokens=12, stop_tokens=[], temperature=0) for prompt in prompts]
    return "equal" if [finished(each).tokens for each in generations] == expected else "WRONG", ""


def main():
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    totals = collections.Counter()
    for kind in sys.argv[1:] or MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        with tempfile.TemporaryDirectory() as folder:
            verdict, reason = compare(kind, folder)
        totals[verdict] += 1
        print(f"{kind:28}{verdict:9}{' '.join(reason.split())[:200]}", flush=True)
    print(dict(totals))
    return "WRONG" in totals


if __name__ == "__main__":
    sys.exit(main())
