"""Answers several questions at once with a chat model, in one batch.

To run it:
    pip install 'temper-rt[llm]'
    python examples/generate/generate.py "What is a compiler?" "Name three rivers."
"""

import argparse

import temper


def main() -> None:
    parser = argparse.ArgumentParser(description="Answers questions with a language model.")
    parser.add_argument("questions", nargs="+")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name on the hub, or a folder")
    parser.add_argument("--precision", help="by default fp32 on a CPU, and 16 bits on a GPU")
    parser.add_argument("--quantize-weights", choices=["int4", "int8", "fp8"])
    parser.add_argument("--max-tokens", type=int, default=64)
    given = parser.parse_args()

    # The engine is cached, so the next run starts at once.
    model = temper.llm.build(given.model, precision=given.precision, quantize_weights=given.quantize_weights)

    # While the first answer is read, the others are generated in the same steps.
    answers = [
        model.chat([{"role": "user", "content": question}], max_tokens=given.max_tokens, temperature=0)
        for question in given.questions
    ]
    for question, answer in zip(given.questions, answers, strict=True):
        print(f"> {question}")
        for text in answer:
            print(text, end="", flush=True)
        print()


if __name__ == "__main__":
    main()
