"""Pretrained language models: `temper.llm`, `temper llm` and examples/generate against `transformers`."""

import functools
import subprocess
import sys
from pathlib import Path

import torch
import transformers

import temper

EXAMPLE = Path(__file__).parents[2] / "examples" / "generate" / "generate.py"
SMOLLM, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"
QUESTIONS = ["What is a compiler?", "Say “thank you” in Japanese, with an emoji."]


@functools.cache
def reference(name):
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return model, transformers.AutoTokenizer.from_pretrained(name)


@functools.cache
def answer_to(question):
    model, tokenizer = reference(SMOLLM)
    messages = [{"role": "user", "content": question}]
    inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    tokens = model.generate(**inputs, max_new_tokens=64, do_sample=False)[0, inputs.input_ids.shape[1] :]
    return tokenizer.decode(tokens, skip_special_tokens=True)


def output_of(*arguments):
    line = [sys.executable, *arguments, "--precision", "fp32"]
    return subprocess.run(line, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


def test_chat_prints_only_the_answer():
    options = ["--prompt", QUESTIONS[0], "--max-tokens", "64"]
    assert output_of("-m", "temper", "llm", "chat", SMOLLM, *options) == answer_to(QUESTIONS[0]) + "\n"


def test_the_example_answers_each_question_of_a_batch():
    assert output_of(EXAMPLE, *QUESTIONS) == "".join(f"> {each}\n{answer_to(each)}\n" for each in QUESTIONS)


def test_gpt2_gives_the_64_greedy_tokens_of_transformers():
    theirs, tokenizer = reference(GPT2)
    ours = temper.llm.build(GPT2, precision="fp32", time_budget=0)
    for prompt in ("The first thing to know about compilers is", "Hello"):
        expected = theirs.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=64, do_sample=False)[0]
        generation = ours.generate(prompt, max_tokens=64)
        assert prompt + "".join(generation) == tokenizer.decode(expected)
        assert generation.prompt_tokens + generation.tokens == expected.tolist()
