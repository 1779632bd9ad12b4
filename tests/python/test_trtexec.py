import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from small_models import convolution, difference, expected, noise

import temper

QUICK = ("--builderOptimizationLevel=0", "--warmUp=0", "--duration=0")
KEYS = ["min", "max", "mean", "median", "percentile(90%)", "percentile(95%)", "percentile(99%)"]


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.onnx").write_bytes(convolution())


def scrape(log):
    """The rows of the performance summary, read the way scripts read them."""
    lines = log.splitlines()
    assert lines[-1].startswith("&&&& PASSED")
    assert all(re.match(r"\[\d\d/\d\d/\d{4}-\d\d:\d\d:\d\d\] \[I\] ", line) for line in lines[1:-1])
    messages = [line.split("] ", 2)[2] for line in lines[1:-1]]
    summary = messages[messages.index("=== Performance summary ===") + 1 :]
    assert float(re.fullmatch(r"Throughput: ([\d.]+) qps", summary[0])[1]) > 0
    assert re.fullmatch(r"Total Host Walltime: [\d.]+ s", summary[6])
    assert re.fullmatch(r"Total GPU Compute Time: [\d.]+ s", summary[7])
    rows = {}
    for name, _, figures in (row.partition(": ") for row in summary[1:6]):
        rows[name] = {key: float(value) for key, value in re.findall(r"([^ ]+) = ([\d.]+) ms", figures)}
        assert list(rows[name]) == KEYS
    assert list(rows) == ["Latency", "Enqueue Time", "H2D Latency", "GPU Compute Time", "D2H Latency"]
    return rows


def test_build_save_load_and_time(cli, tmp_path):
    ranges = ("--minShapes=x:1x3x6x7", "--optShapes='x':2x3x6x7", "--maxShapes=x:8x3x6x7")
    built = cli(
        "trtexec", "--onnx=model.onnx", "--saveEngine=e", "--fp16", "--workspace=64", "--buildOnly", *ranges, *QUICK
    )
    assert re.search(r"\[I\] Engine built in [\d.]+ sec\.", built.stdout)
    assert "note on --workspace" in built.stdout
    assert "Throughput" not in built.stdout
    engine = temper.load("e")
    assert (engine.precision, engine.profiles[0].dims) == ("fp16", {"batch": (1, 2, 8)})

    timed = ("--shapes=x:4x3x6x7", "--iterations=12", "--includeDataTransfers", "--exportTimes=times.json")
    rows = scrape(cli("trtexec", "--loadEngine=e", "--fp16", *timed, *QUICK).stdout)
    parts = sum(rows[name]["mean"] for name in ("H2D Latency", "GPU Compute Time", "D2H Latency"))
    assert rows["Latency"]["mean"] == pytest.approx(parts, abs=1e-5)
    assert len(json.loads((tmp_path / "times.json").read_text())) == 12


def test_raw_inputs_give_the_right_outputs_and_reports(cli, tmp_path):
    x = noise(2, 3, 6, 7)
    x.tofile("x.bin")
    exports = ("--exportOutput=out.json", "--exportProfile=profile.json", "--exportLayerInfo=layers.json")
    dumps = ("--dumpProfile", "--dumpLayerInfo", "--dumpOutput", "--noTF32")
    scrape(
        cli(
            "trtexec", "--onnx=model.onnx", "--shapes=x:2x3x6x7", "--loadInputs=x:x.bin", *exports, *dumps, *QUICK
        ).stdout
    )
    (output,), profile, layers = (json.loads((tmp_path / flag.split("=")[1]).read_text()) for flag in exports)
    assert (output["name"], output["dimensions"]) == ("y", "2x8x4x5")
    assert_allclose(np.reshape(output["values"], (2, 8, 4, 5)), expected(convolution(), {"x": x}), atol=1e-5)
    assert sum(entry["percentage"] for entry in profile[1:]) == pytest.approx(100)
    assert any("conv" in layer["Name"] for layer in layers["Layers"])
    assert (
        "it has 1008 bytes"
        in cli("trtexec", "--onnx=model.onnx", "--shapes=x:1x3x6x7", "--loadInputs=x:x.bin", *QUICK, status=1).stderr
    )


def test_io_formats(cli):
    formats = ("--inputIOFormats=fp16:hwc", "--outputIOFormats=fp16:hwc")
    cli("trtexec", "--onnx=model.onnx", "--saveEngine=e", *formats, *QUICK)
    assert {(info.dtype.name, info.layout) for info in temper.load("e").outputs} == {("float16", "channels-last")}


def test_names_may_hold_colons(cli, tmp_path):
    (tmp_path / "model.onnx").write_bytes(difference("a:0", "b:0"))
    cli("trtexec", "--onnx=model.onnx", "--saveEngine=e", "--shapes='a:0':2x3,b:0:2x3", *QUICK)
    assert [info.shape for info in temper.load("e").inputs] == [(2, 3), (2, 3)]


@pytest.mark.parametrize(
    ("flag", "status"),
    [
        ("--noCudaGraph", 1),
        ("--infStreams=2", 1),
        ("--inputIOFormats=int8:chw32", 1),
        ("--frobnicate", 2),
        ("--shapes=x", 2),
    ],
)
def test_what_cannot_be_done_fails_by_name(cli, flag, status):
    done = cli("trtexec", "--onnx=model.onnx", flag, status=status)
    assert done.stdout.splitlines()[-1].startswith("&&&& FAILED")
    assert "[E] " in done.stderr
    assert flag.split("=")[0] in done.stderr


def test_links_take_the_names_of_the_tools(command, tmp_path):
    for name in ("trtexec", "onnx2trt"):
        (tmp_path / name).symlink_to(command)
    subprocess.run(["./onnx2trt", "model.onnx", "-o", "e", "-b", "4", "-w", "1000", "-d", "16"], check=True)
    engine = temper.load("e")
    assert (engine.precision, engine.profiles[0].dims) == ("fp16", {"batch": (1, 4, 4)})
    scrape(subprocess.check_output(["./trtexec", "--loadEngine=e", "--batch=3", *QUICK], text=True))


def test_layers_can_have_their_own_precision(cli):
    precisions = ("--fp16", "--precisionConstraints=obey", "--layerPrecisions=conv:fp32,*:fp16")
    cli("trtexec", "--onnx=model.onnx", "--saveEngine=e", "--buildOnly", *precisions, *QUICK)
    steps = json.loads(cli("inspect", "e", "--json").stdout)["steps"]
    assert {step["precision"] for step in steps if "conv" in step["layers"]} == {"fp32"}


def test_a_caffe_model_needs_no_weights_and_takes_a_batch(cli, tmp_path):
    (tmp_path / "net.prototxt").write_text("""
        input: "data" input_shape { dim: 1 dim: 2 dim: 3 dim: 3 }
        layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc" inner_product_param { num_output: 5 } }
    """)
    batch = ("--batch=3", "--maxBatch=8", "--dumpOutput")
    assert "fc: (3x5)" in cli("trtexec", "--deploy=net.prototxt", "--output=fc", *batch, *QUICK).stdout


def test_int8_without_a_cache_is_for_timing(cli, digits):
    done = cli("trtexec", f"--onnx={digits}", "--int8", "--calib=absent", "--saveEngine=e", *QUICK)
    scrape(done.stdout)
    assert "only good for timing" in done.stderr
    assert "i8[" in cli("inspect", "e", "--graph", "portable").stdout


def test_int8_leaves_a_quantised_model_as_it_is(cli):
    model = Path(__file__).parents[1] / "cases/field/qdq_conv_nonzero_zero_points/model.onnx"
    assert "quantised already" in cli("trtexec", f"--onnx={model}", "--int8", *QUICK).stdout


def test_plugin_libraries(cli, command):
    assert "built in" in cli("trtexec", "--onnx=model.onnx", "--plugins=/usr/lib/libnvinfer_plugin.so.8", *QUICK).stdout
    not_ours = command.resolve().parents[1] / "lib" / "libtemper.so"
    assert "has to be ported" in cli("trtexec", "--onnx=model.onnx", f"--staticPlugins={not_ours}", status=1).stderr
