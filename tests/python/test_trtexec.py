import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx_text import parse
from small_models import convolution, difference, expected, noise

import temper

QUICK = ("--builderOptimizationLevel=0", "--warmUp=0", "--duration=0")
KEYS = ["min", "max", "mean", "median", "percentile(90%)", "percentile(95%)", "percentile(99%)"]


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.onnx").write_bytes(convolution())


def scrape(log, keys=KEYS):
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
        assert list(rows[name]) == keys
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
        ("--useDLACore=0", 1),
        ("--stripWeights", 1),
        ("--sparsity=force", 1),
        ("--weightStreamingBudget=50%", 1),
        ("--inputIOFormats=int32:chw", 1),
        ("--outputIOFormats=fp16:chw,fp16:chw", 2),
        ("--infStreams=0", 2),
        ("--percentile=101", 2),
        ("--precisionConstraints=always", 2),
        ("--profile=1", 2),
        ("--loadRefOutputs=y:y.bin", 2),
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


@pytest.mark.parametrize(
    ("flags", "precision"),
    [
        ("--precisionConstraints=obey --layerPrecisions=conv:fp32,*:fp16", "fp32"),
        ("--precisionConstraints=prefer --layerPrecisions=co*:fp16,c*:fp32", "fp32"),
        ("--precisionConstraints=obey --layerPrecisions=co*:fp32,c*:fp16", "fp16"),
        ("--precisionConstraints=obey --layerOutputTypes=conv:fp32", "fp32"),
        ("--layerPrecisions=conv:fp32", "fp16"),
        ("--stronglyTyped --noTF32", "fp32"),
    ],
)
def test_the_precision_of_a_layer(cli, flags, precision):
    cli("trtexec", "--onnx=model.onnx", "--saveEngine=e", "--buildOnly", "--fp16", *flags.split(), *QUICK)
    graph = cli("inspect", "e", "--graph", "portable").stdout
    assert re.search(r"= f(\d+)\[8,3,3,3\]", graph)[1] == precision.removeprefix("fp")  # The convolution's weights.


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
    assert "--tensorrt-root" in cli("trtexec", "--onnx=model.onnx", f"--staticPlugins={not_ours}", status=1).stderr


def test_every_flag_of_tensorrt_is_known(cli):
    known = set(re.findall(r"--\w+", cli("trtexec", "--onnx=model.onnx", "--help").stdout))
    flags = set((Path(__file__).parent / "trtexec_flags.txt").read_text().partition("\n")[2].split())
    assert len(flags) > 140 and flags - known == set()


def test_streams_percentiles_and_averages(cli, tmp_path):
    flags = ("--infStreams=3", "--threads", "--iterations=10", "--percentile=50,99.9", "--avgRuns=15", "--exposeDMA")
    log = cli("trtexec", "--onnx=model.onnx", "--exportTimes=times.json", "--useDLACore=-1", *flags, *QUICK).stdout
    rows = scrape(log, [*KEYS[:4], "percentile(50%)", "percentile(99.9%)"])
    times = sorted(entry["computeMs"] for entry in json.loads((tmp_path / "times.json").read_text()))
    assert len(times) == 30 and log.count("Average on 15 runs") == 2
    assert rows["GPU Compute Time"]["percentile(50%)"] == pytest.approx(times[14], abs=1e-6)
    assert rows["GPU Compute Time"]["percentile(99.9%)"] == pytest.approx(times[29], abs=1e-6)


def test_each_port_has_its_own_format(cli, tmp_path):
    source = """g (float16[1,8,2,2] x, int64[2] at) => (float16[2,8,2,2] y, int64[2] next) {
        y = Gather(x, at) next = Add(at, one) }"""
    (tmp_path / "model.onnx").write_bytes(parse(source, one=np.int64(1)).SerializeToString())
    formats = ("--inputIOFormats=fp32:chw16+hwc8,int32:chw", "--outputIOFormats=fp32:chw")
    log = cli("trtexec", "--onnx=model.onnx", "--saveEngine=e", "--buildOnly", *formats, *QUICK).stdout
    assert '"next" is i64[2], and cannot be fp32' in log
    engine = temper.load("e")
    assert [(port.dtype.name, port.layout) for port in [*engine.inputs, *engine.outputs]] == [
        ("float32", "channels-last"),
        ("int32", "row-major"),
        ("float32", "row-major"),
        ("int64", "row-major"),
    ]
    x = noise(1, 8, 2, 2)
    results = engine.run({"x": x, "at": np.int32([0, -1])})
    assert_allclose(results["y"], x[[0, 0]], atol=2e-3)
    assert results["next"].tolist() == [1, 0]


def test_missing_shapes_stand_in_for_each_other_and_names_may_hold_a_star(cli, tmp_path):
    (tmp_path / "model.onnx").write_bytes(difference("in_a", "in_b"))
    flags = ("--minShapes=in_*:1x3", "--maxShapes=*:4x3", "--shapes=in*:2x3", "--dumpOptimizationProfile")
    log = cli("trtexec", "--onnx=model.onnx", *flags, *QUICK).stdout
    assert "in_b (profile 0): min=1x3, opt=4x3, max=4x3" in log
    assert "in_a with dimensions 2x3" in log


def test_several_profiles(cli):
    profiles = ("--profile=1", "--minShapes=x:5x3x6x7", "--optShapes=x:6x3x6x7", "--maxShapes=x:8x3x6x7")
    profiles += ("--profile=0", "--optShapes=x:2x3x6x7")
    cli("trtexec", "--onnx=model.onnx", "--saveEngine=e", "--skipInference", *profiles, *QUICK)
    assert [profile.dims["batch"] for profile in temper.load("e").profiles] == [(2, 2, 2), (5, 6, 8)]
    done = cli("trtexec", "--loadEngine=e", "--useProfile=1", *QUICK)
    assert "x with dimensions 6x3x6x7" in done.stdout and not done.stderr


@pytest.mark.parametrize(("algorithm", "loss"), [("l0", 0.5), ("l1", 1), ("l2", 2), ("lInf", 2), ("cos", 1 - 2**-0.5)])
def test_accuracy_against_reference_files(cli, tmp_path, algorithm, loss):
    (tmp_path / "model.onnx").write_bytes(parse("g (float[2] x) => (float[2] y) { y = Relu(x) }").SerializeToString())
    for name, values in {"a": [2, -1], "b": [2, 2], "right": [2, 0]}.items():
        np.float32(values).tofile(name)
    pairs = ("--refPair=0", "--loadInputs=x:a", "--loadRefOutputs=y:right")
    pairs += ("--refPair=1", "--loadInputs=x:b", "--loadRefOutputs=y:right", f"--accuracyAlgorithm={algorithm}")
    done = cli("trtexec", "--onnx=model.onnx", *pairs, "--accuracyThreshold=0.1", *QUICK, status=1)
    assert [float(x) for x in re.findall(r"of pair \d: (.+)", done.stdout)] == pytest.approx([0, loss], abs=1e-5)
    assert 'for output "y" of pair 1' in done.stderr
    cli("trtexec", "--onnx=model.onnx", *pairs, "--accuracyThreshold=3", *QUICK)


def test_refitting_raw_bindings_and_timing_a_load(cli, tmp_path):
    for name, factor in {"model.onnx": 2, "other.onnx": 5}.items():
        model = parse('g (float[1,3] "a/x") => (float[1,3] y) { y = Mul("a/x", w) }', w=np.full(3, factor, np.float32))
        (tmp_path / name).write_bytes(model.SerializeToString())
    flags = ("--refit", "--dumpRefit", "--timeRefit", "--timeDeserialize", "--saveEngine=e", "--noBuilderCache")
    log = cli("trtexec", "--onnx=model.onnx", *flags, *QUICK).stdout
    assert all(words in log for words in ("Refittable weights: w f32[3]", "Engine refitted", "Total deserialization"))
    assert "Throughput" not in log
    cli("trtexec", "--loadEngine=e", "--refitFromOnnx=other.onnx", "--dumpRawBindingsToFile", *QUICK)
    x, y = (np.fromfile(name, np.float32) for name in ("a_x.input.1.3.fp32.raw", "y.output.1.3.fp32.raw"))
    assert x.any() and y.tolist() == (x * 5).tolist()
