"""examples/generate with the pretrained GPT-2."""

import subprocess
import sys
from pathlib import Path

import transformers

EXAMPLE = Path(__file__).parents[2] / "examples" / "generate" / "generate.py"
MODEL = "openai-community/gpt2"


def test_the_example_gives_the_64_greedy_tokens_of_transformers(tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    for prompt in ("The first thing to know about compilers is", "Hello"):
        inputs = tokenizer(prompt, return_tensors="pt")
        expected = model.generate(**inputs, max_new_tokens=64, do_sample=False)[0]
        assert len(expected) == inputs.input_ids.shape[1] + 64
        line = [sys.executable, EXAMPLE, prompt, "--folder", tmp_path]
        assert (
            subprocess.run(line, check=True, stdout=subprocess.PIPE, text=True).stdout
            == tokenizer.decode(expected) + "\n"
        )
