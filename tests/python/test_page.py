"""`inspect --html` in a browser, and `bench --trace`."""

import itertools
import json

from browser import opened
from onnx import helper
from small_models import convolution, model_of, noise


def chain(names):
    nodes = [helper.make_node("MatMul", [f"t{i}", "w"], [f"t{i + 1}"], name=name) for i, name in enumerate(names)]
    return model_of(nodes, {"t0": [4, 4]}, [f"t{len(names)}"], {"w": noise(4, 4) / 4})


def page_of(cli, folder, model):
    (folder / "m.onnx").write_bytes(model)
    cli("inspect", "m.onnx", "--html", "page.html")
    return opened(folder / "page.html")


def test_a_step_shows_its_layers_and_the_tactics_that_lost(cli, tmp_path):
    with page_of(cli, tmp_path, convolution()) as page:
        page.locator(".step.conv").click()
        assert {"conv", "relu"} <= set(page.inner_text("#layers").split(", "))
        assert "channels-last" in page.inner_text("#details")
        assert page.locator("tr.winner").count() == 1
        assert page.locator("tr.winner ~ tr").count() > 0


def test_names_from_the_model_stay_text(cli, tmp_path):
    name = "</script><img src=x onerror=alert(1)><!-- {/* the engine */}"
    with page_of(cli, tmp_path, chain([name])) as page:
        page.locator(".step.matmul").click()
        assert name in page.inner_text("#layers")
        assert page.locator("img").count() == 0


def test_search_finds_one_step_in_two_thousand(cli, tmp_path):
    with page_of(cli, tmp_path, chain([f"block{i}/dense" for i in range(2000)])) as page:
        assert (page.locator(".step").count(), page.locator(".edge").count()) == (2000, 1999)
        page.fill("#search", "Block1777/")
        assert page.inner_text("#found").startswith("1 found")
        page.press("#search", "Enter")
        assert page.inner_text("#layers") == "block1777/dense"
        assert 0 < page.locator(".step.chosen").bounding_box()["y"] < 800


def test_a_trace_has_a_slice_for_each_step_and_none_overlap(cli, tmp_path):
    (tmp_path / "m.onnx").write_bytes(chain(["a", "b", "c"]))
    cli("bench", "m.onnx", "--duration", 0, "--trace", "trace.json")
    slices = [event for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    assert [event["name"] for event in slices] == ["matmul a", "matmul b", "matmul c"]
    assert all(first["ts"] + first["dur"] <= second["ts"] for first, second in itertools.pairwise(slices))
