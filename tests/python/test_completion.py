"""Asks each shell what it offers."""

import shutil
import subprocess

import pytest

# How each shell loads the script, and prints what it offers for the words in its arguments.
ASK = {
    "bash": 'eval "$(temper completion bash)"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _temper; echo ${COMPREPLY[*]}',
    "zsh": """compdef() { :; }; compadd() { shift; echo ${(M)@:#${words[CURRENT]}*}; }
              eval "$(temper completion zsh)"; words=("$@") CURRENT=$#; _temper""",
    "fish": 'temper completion fish | source; complete -C "$argv[2..]" | cut -f1',
}


@pytest.mark.parametrize("shell", ASK)
@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("temper r", {"refit", "run"}),
        ("temper l", {"llm"}),
        ("temper build m.onnx --calibration-", {"--calibration-cache", "--calibration-method"}),
        ("temper run m.onnx --precision fp", {"fp32", "fp16"}),
        ("temper serve --device c", {"cpu", "cuda"}),
        ("temper doctor --prec", set()),
    ],
)
def test_commands_options_and_choices_are_offered(command, tmp_path, shell, line, offers):
    if shutil.which(shell) is None:
        pytest.skip(f"needs {shell}")
    environment = {"PATH": f"{command.parent}:/usr/bin:/bin", "HOME": tmp_path}
    asked = [shutil.which(shell), "-c", ASK[shell], shell, *line.split()]
    assert set(subprocess.check_output(asked, cwd=tmp_path, env=environment, text=True).split()) == offers


def test_another_shell_is_wrong_usage(cli):
    assert "bash, zsh, fish" in cli("completion", "csh", status=2).stderr
