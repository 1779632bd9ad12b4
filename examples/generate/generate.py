"""Continues a text with GPT-2, whose cache of keys and values stays inside the engine.

To run it:
    pip install torch transformers
    python examples/generate/generate.py "The first thing to know about compilers is"
"""

import argparse
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import temper


def build(model: Path, longest: int, **options: Any) -> temper.Engine:
    """One profile for single tokens, and one for prompts. A run takes the first that fits."""
    past = (0, min(128, longest - 1), longest - 1)
    return temper.build(
        model,
        states={"present.*": "past_key_values.*"},
        profiles=[
            temper.Profile(dims={"batch": 1, "length": 1, "past": past}),
            temper.Profile(dims={"batch": 1, "length": (1, min(32, longest), longest), "past": (0, 0, longest - 1)}),
        ],
        **options,
    )


def step_inputs(ids: Sequence[int], total: int) -> dict[str, Any]:
    """For the last `ids` of a sequence of `total` tokens."""
    return {
        "input_ids": np.array([ids], np.int64),
        "attention_mask": np.ones((1, total), np.int64),
        "position_ids": np.arange(total - len(ids), total)[None],
    }


def greedy_tokens(context: temper.Context, prompt: Sequence[int]) -> Iterator[int]:
    context.reset_states()
    ids = prompt
    for total in itertools.count(len(prompt)):
        ids = [int(context.run(step_inputs(ids, total))["logits"].argmax())]
        yield ids[0]


def main() -> None:
    # The functions above serve without PyTorch.
    import transformers  # noqa: PLC0415
    from export_decoder import export  # noqa: PLC0415

    parser = argparse.ArgumentParser(description="Continues a text with a language model.")
    parser.add_argument("prompt")
    parser.add_argument("--model", default="openai-community/gpt2", help="a name on the hub, or a folder")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--folder", type=Path, default=Path("build/generate"), help="for the model and its engine")
    arguments = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    longest = transformers.AutoConfig.from_pretrained(arguments.model).max_position_embeddings
    prompt = tokenizer.encode(arguments.prompt)
    if not 0 < len(prompt) <= longest - arguments.tokens:
        parser.error(f"the prompt has {len(prompt)} tokens, but needs 1 to {longest - arguments.tokens}")

    name = Path(arguments.model).name
    model, saved = arguments.folder / f"{name}.onnx", arguments.folder / f"{name}-{arguments.precision}.temper"
    if not saved.exists():
        arguments.folder.mkdir(parents=True, exist_ok=True)
        export(transformers.AutoModelForCausalLM.from_pretrained(arguments.model, attn_implementation="eager"), model)
        build(model, longest, precision=arguments.precision).save(saved)

    tokens = greedy_tokens(temper.load(saved).create_context(), prompt)
    print(tokenizer.decode([*prompt, *itertools.islice(tokens, arguments.tokens)]))


if __name__ == "__main__":
    main()
