"""`temper serve`, as its clients see it."""

import contextlib
import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import TensorProto, helper
from serving import request_of, serving, wait_until
from small_models import convolution, difference, expected, identity, model_of, noise

import temper


@pytest.fixture
def serve(command, tmp_path, device):
    """Serves a model under the name `m`."""
    with contextlib.ExitStack() as stack:

        def start(model, *options):
            temper.build(model, device=device).save(tmp_path / "m.temper")
            return stack.enter_context(serving(command, tmp_path / "m.temper", "--device", device, *options))

        yield start


def scaled(factor):
    return model_of([helper.make_node("Mul", ["x", "k"], ["y"])], {"x": ["n", 2]}, ["y"], {"k": np.float32([factor])})


def side_by_side(function, items):
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(function, items))


@pytest.mark.parametrize("binary", [False, True])
def test_tritons_client_works_unmodified(serve, binary):
    triton = pytest.importorskip("tritonclient.http")
    server = serve(convolution())
    client = triton.InferenceServerClient(f"127.0.0.1:{server.port}")
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("m")
    assert not client.is_model_ready("other")
    assert client.get_server_metadata()["name"] == "temper"
    assert client.get_model_metadata("m", "1")["inputs"] == [{"name": "x", "datatype": "FP32", "shape": [-1, 3, 6, 7]}]

    x = noise(2, 3, 6, 7)
    tensor = triton.InferInput("x", x.shape, "FP32").set_data_from_numpy(x, binary_data=binary)
    for outputs in (None, [triton.InferRequestedOutput("y", binary_data=binary)]):
        result = client.infer("m", [tensor], outputs=outputs, request_id="r1")
        assert result.get_response()["id"] == "r1"
        np.testing.assert_allclose(result.as_numpy("y"), expected(convolution(), {"x": x}), atol=1e-4)
    client.load_model("m")
    assert server.metric("loads_total") == 2


def test_integers_cross_exactly_or_are_refused(serve):
    server = serve(identity([2], TensorProto.INT64))
    x = np.array([2**63 - 1, -(2**53) - 1])
    assert server.infer("m", x=x)[1]["y"].tolist() == x.tolist()
    for wrong in (1.5, 2**63, "7"):
        request = request_of(x=x)
        request["inputs"][0]["data"][1] = wrong
        status, body = server.request("POST", "/v2/models/m/infer", request)
        assert status == 400 and "element 1" in body and "no INT64" in body


def test_a_bad_request_gets_its_cause(serve):
    server = serve(scaled(2), "--max-request-bytes", 200_000)
    good = {"name": "x", "shape": [1, 2], "datatype": "FP32", "data": [1, 2]}
    for body, cause in [
        ("{", "not JSON"),
        ("[" * 90_000 + "]" * 90_000, "an object is needed"),
        ({}, '"inputs" is missing'),
        ({"inputs": []}, 'input "x" is missing'),
        ({"inputs": [good, good]}, "given twice"),
        ({"inputs": [good | {"name": "q"}]}, 'no input named "q"'),
        ({"inputs": [good | {"datatype": "FP64"}]}, "needs FP32"),
        ({"inputs": [good | {"shape": [2, 1]}]}, "has shape [2,1]"),
        ({"inputs": [good | {"shape": [-1, 2]}]}, "none negative"),
        ({"inputs": [good | {"shape": [2**40, 2]}]}, "needs 2199023255552 elements"),
        ({"inputs": [good | {"shape": [2**62, 4]}]}, "64 bits"),
        ({"inputs": [good | {"data": [[[1, 2]]]}]}, "nested deeper"),
        ({"inputs": [good | {"parameters": {"binary_data_size": 8}}]}, "the body has 0 left"),
        ({"inputs": [good], "outputs": [{"name": "z"}]}, 'no output named "z"'),
    ]:
        status, text = server.request("POST", "/v2/models/m/infer", body)
        assert (status, cause in json.loads(text)["error"]) == (400, True), text
    assert server.request("POST", "/v2/models/m/infer", "{}", {"Inference-Header-Content-Length": "9"})[0] == 400
    assert server.request("POST", "/v2/models/m/infer", " " * 200_001)[0] == 413
    assert server.request("POST", "/v2/models/other/infer", {"inputs": [good]})[0] == 404
    assert server.request("GET", "/v2/models/m/versions/2")[0] == 404
    assert server.infer("m", x=np.float32([[1, 2]]))[1]["y"].tolist() == [[2, 4]]


def test_requests_of_mixed_lengths_share_a_batch_and_get_their_own_answers(serve):
    server = serve(difference(), "--max-batch", 8, "--max-delay", 20, "--pad", "length=4,16")
    requests = [noise(rows, length) for rows, length in [(1, 5), (3, 16), (2, 9), (2, 11)]]
    for a, (status, outputs) in zip(
        requests, side_by_side(lambda a: server.infer("m", a=a, b=-a), requests), strict=True
    ):
        assert status == 200
        np.testing.assert_allclose(outputs["d"], 2 * a, rtol=1e-6)
    assert (server.metric("runs_total"), server.metric("run_requests_total")) == (1, 4)


def test_items_that_depend_on_each_other_are_never_joined(serve):
    server = serve(
        model_of([helper.make_node("Softmax", ["x"], ["y"], axis=0)], {"x": ["n", 2]}, ["y"]), "--max-delay", 0.2
    )
    for _, outputs in side_by_side(lambda x: server.infer("m", x=x), [noise(1, 2)] * 4):
        np.testing.assert_allclose(outputs["y"], [[1, 1]], rtol=1e-6)


def test_a_request_that_fails_in_a_batch_does_not_harm_the_others(serve):
    # The least element is used as a size, so one negative element fails the whole run.
    nodes = [
        helper.make_node("ReduceMin", ["x"], ["least"]),
        helper.make_node("ConstantOfShape", ["least"], ["zeros"]),
        helper.make_node("ReduceSum", ["zeros"], ["zero"]),
        helper.make_node("CastLike", ["zero", "x"], ["nothing"]),
        helper.make_node("Add", ["x", "nothing"], ["y"]),
    ]
    server = serve(
        model_of(nodes, {"x": ["n"]}, ["y"], element_type=TensorProto.INT64), "--max-batch", 3, "--max-delay", 20
    )
    good, bad, other = side_by_side(lambda value: server.infer("m", x=np.array([value])), [3, -1, 5])
    assert (good[1]["y"], other[1]["y"]) == ([3], [5])
    assert bad[0] == 400 and "must be at least 0" in bad[1]


def test_a_full_queue_gives_503_and_a_long_wait_504(serve):
    server = serve(scaled(2), "--max-queue", 1, "--max-delay", 600, "--timeout", 2)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(server.infer, "m", x=noise(1, 2))
        wait_until(lambda: server.metric("queued_requests") == 1)
        assert server.infer("m", x=noise(1, 2))[0] == 503
        assert waiting.result()[0] == 504
    assert server.metric("queued_requests") == 0


def test_a_body_that_never_comes_gives_408(serve):
    with socket.create_connection(("127.0.0.1", serve(scaled(2), "--timeout", 0.2).port)) as connection:
        connection.sendall(b"POST /v2/models/m/infer HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{")
        assert connection.recv(100).startswith(b"HTTP/1.1 408")


def test_reloading_drops_no_request_and_a_damaged_file_changes_nothing(serve, tmp_path, device):
    server = serve(scaled(2), "--contexts", 2)

    def ask_until_tripled(value):
        x = np.float32([[value, 1]])
        for _ in range(100_000):
            status, outputs = server.infer("m", x=x)
            assert status == 200 and outputs["y"].tolist() in ((2 * x).tolist(), (3 * x).tolist())
            if outputs["y"][0, 1] == 3:
                return True
        return False

    with ThreadPoolExecutor(8) as pool:
        clients = pool.map(ask_until_tripled, range(8))
        temper.build(scaled(3), device=device).save(tmp_path / "m.temper")
        server.process.send_signal(signal.SIGHUP)
        assert all(clients)
    (tmp_path / "m.temper").write_bytes(b"not an engine")
    status, body = server.request("POST", "/v2/repository/models/m/load", "{}")
    assert status == 500 and "m.temper" in body
    assert ask_until_tripled(1)


def test_sigterm_finishes_the_requests_in_hand(serve):
    server = serve(scaled(2), "--max-delay", 1.5)
    with ThreadPoolExecutor() as pool, contextlib.closing(server.connect()) as idle:
        idle.connect()
        waiting = pool.submit(server.infer, "m", x=np.float32([[1, 2]]))
        wait_until(lambda: waiting.done() or server.metric("queued_requests") == 1)
        server.process.terminate()
        assert waiting.result()[1]["y"].tolist() == [[2, 4]]
        assert server.process.wait(30) == 0


def test_a_token_guards_all_but_health(serve, tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfs3cret\r\n")
    server = serve(scaled(2), "--token-file", tmp_path / "token")
    for header in ({}, {"Authorization": "Bearer s3cre"}, {"Authorization": "Bearer s3crets3cret"}):
        assert server.request("GET", "/v2/models/m", headers=header)[0] == 401
    assert server.infer("m", x=noise(1, 2))[0] == 401
    assert server.request("GET", "/v2/models/m", headers={"Authorization": "Bearer s3cret"})[0] == 200


def test_a_server_that_cannot_start_says_why(serve, cli):
    port = serve(scaled(2)).port
    assert f"cannot listen on port {port}" in cli("serve", "m.temper", "--port", port, status=1).stderr
    assert "absent.temper" in cli("serve", "absent.temper", "--port", 0, status=1).stderr
    assert 'no input has a dimension "len"' in cli("serve", "m.temper", "--port", 0, "--pad", "len=8", status=1).stderr
    assert 'two models are named "m"' in cli("serve", "m.temper", "m=m.temper", status=2).stderr
