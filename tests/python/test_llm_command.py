"""`temper llm build` and `temper llm chat`."""

import os
import subprocess
import sys

import pytest

import temper


def run(*arguments, status=0, without=(), **options):
    """`without` are packages that cannot be imported."""
    script = f"import sys; sys.modules.update(dict.fromkeys({without})); from temper.__main__ import main; main()"
    line = [sys.executable, "-c", script, "llm", *arguments]
    done = subprocess.run(line, capture_output=True, encoding="utf-8", timeout=300, **options)
    assert done.returncode == status, done.stderr
    return done


@pytest.fixture
def llama(request):
    pytest.importorskip("torch")
    pytest.importorskip("transformers")
    import llm_models

    return llm_models.llama(request)


def test_a_cached_model_is_saved_and_chatted_with_without_pytorch(llama, tmp_path, device):
    engine, without = tmp_path / "m.temper", ["torch", "transformers"]
    options = ["--precision", "fp32", "--time-budget", "0", "--device", device]
    assert run("build", llama[1], "-o", engine, *options, without=without).stdout == ""

    model = temper.llm.load(engine, device=device)
    messages = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Café?"}]
    first = "".join(model.chat(messages, max_tokens=20))
    messages += [{"role": "assistant", "content": first}, {"role": "user", "content": "Why?"}]
    second = "".join(model.chat(messages, max_tokens=20))

    chat = ["chat", engine, "--system", "Be brief", "--max-tokens", "20", "--temperature", "0", "--device", device]
    ascii_locale = os.environ | {"PYTHONIOENCODING": "ascii"}

    def as_read(text):
        return text.replace("\r\n", "\n").replace("\r", "\n")

    assert run(*chat, "--prompt", "Café?", without=without).stdout == as_read(f"{first}\n")
    assert run(*chat, input="Café?\nWhy?\n", env=ascii_locale).stdout == as_read(f"{first}\n{second}\n")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["chat", "./absent"], 1, "no such folder|temper-rt"),
        (["chat", "x", "--top-p", "2"], 2, "top_p is 2.0"),
        (["chat", __file__, "--precision", "fp16"], 2, "--precision is for a model"),
        (["build", "x", "-o", "absent/m.temper"], 1, "no such folder"),
    ],
)
def test_mistakes_are_reported(arguments, status, message):
    done = run(*arguments, status=status)
    assert any(each in done.stderr for each in message.split("|"))
    assert (done.stdout, "Traceback" in done.stderr) == ("", False)


def test_without_the_extra_both_commands_say_what_to_install(cli):
    assert "pip install 'temper-rt[llm]'" in run("chat", "x", status=1, without=["tokenizers"]).stderr
    assert "pip install 'temper-rt[llm]'" in cli("llm", "chat", "x", "--prompt", "Hi", status=1).stderr
    assert "llm" in cli("--help").stdout
