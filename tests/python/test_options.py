"""Options are declared once, in C++. Python's signatures and the command's flags are held to that list."""

import dataclasses
import inspect
import re

import numpy as np
import pytest
from onnx import helper
from small_models import identity, model_of

import temper
from temper import _build, _native

UNTUNED = {"device": "cpu", "time_budget": 0}
TWICE_TRANSPOSED = model_of(
    [helper.make_node("Transpose", [a], [b]) for a, b in ("xt", "ty")], {"x": [2, 3]}, ["y"], {}
)


def defaults_of(function):
    """By the names of the options that the arguments stand for."""
    defaults = {name: argument.default for name, argument in inspect.signature(function).parameters.items()}
    for part in (temper.Preprocessing, temper.Detection):
        if defaults.pop(name := part.__name__.lower(), False) is None:
            defaults |= {f"{name}.{field.name}": field.default for field in dataclasses.fields(part)}
    return {name: default for name, default in defaults.items() if name not in (*_build.OWN_ARGUMENTS, "profiles")}


@pytest.mark.parametrize(("function", "of"), [(temper.build, _native.BuildOptions), (temper.load, _native.LoadOptions)])
def test_a_signature_has_the_listed_options_with_their_defaults_and_help(function, of):
    defaults, listed = defaults_of(function), {option.name: option.default_value for option in of.list()}
    assert defaults.keys() == listed.keys()
    assert defaults.pop("timing_cache", True) is True
    for name, default in defaults.items():
        assert default is None or (str(default).lower() if default or default is False else "") == listed[name], name
    documented = re.findall(r"^ {4}(\w+): ", inspect.getdoc(function), re.MULTILINE)
    assert sorted(documented) == sorted(inspect.signature(function).parameters)


@pytest.mark.parametrize(("name", "of"), [("build", _native.BuildOptions), ("run", _native.LoadOptions)])
def test_the_command_has_every_listed_flag(cli, name, of):
    assert {option.flag for option in of.list()} - {""} <= set(re.findall(r"--[\w-]+", cli(name, "--help").stdout))


def test_text_stays_text():
    metadata = {"a=b": "c=d,e", "[x]": "]", "": "", "caf\u00e9": " two\nlines\0"}
    assert temper.build(identity([2]), metadata=metadata, **UNTUNED).metadata.items() >= metadata.items()
    engine = temper.build(identity(["n=1,x[0]"]), dims={"n=1,x[0]": (1, 2, 3)}, **UNTUNED)
    assert engine.profiles[0].dims == {"n=1,x[0]": (1, 2, 3)}


def test_a_timing_cache_may_be_called_none(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = model_of(
        [helper.make_node("MatMul", ["x", "w"], ["y"])], {"x": [4, 64]}, ["y"], {"w": np.ones((64, 8), "f")}
    )
    temper.build(model, device="cpu", timing_cache="none", time_budget=float("inf"))
    assert (tmp_path / "none").read_text().startswith("temper timing cache")


def test_rules_can_be_switched_off_and_counted(cli, tmp_path):
    (tmp_path / "model").write_bytes(TWICE_TRANSPOSED)
    shown = cli("inspect", "model", "--device", "cpu", "--graph", "portable", "--verbose")
    rules = set(re.findall(r"rewrite \d+: (\w+)", shown.stderr))
    assert rules and "transpose" not in shown.stdout
    assert cli("inspect", "model", "--graph", "portable", "--max-rewrites", "0").stdout.count("transpose(") == 2
    log = cli("inspect", "model", "--verbose", "--disable-rule", ",".join(rules), "--disable-rule", "misspelt").stderr
    assert not rules & set(re.findall(r"rewrite \d+: (\w+)", log))
    assert re.findall(r'disabling "(\w+)" changes nothing', log) == ["misspelt"]


def test_a_refit_repeats_what_changed_the_graph():
    engine = temper.build(TWICE_TRANSPOSED, max_rewrites=0, refittable=True, **UNTUNED)
    assert engine.refit_from(TWICE_TRANSPOSED).portable_graph_text().count("transpose(") == 2
    with pytest.raises(temper.Error, match="its graph cannot change"):
        temper.build(engine.serialize(), disabled_rules=["merge_transposes"], **UNTUNED)
