"""`temper serve`, as its clients see it."""

import contextlib
import http.client
import json
import select
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import TensorProto
from onnx_text import parse
from serving import request_of, scaled, wait_until
from small_models import identity, noise

import temper

HEALTH = b"GET /v2/health/live HTTP/1.1\r\nHost: localhost\r\n\r\n"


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
        ("{} {}", "not JSON"),
        ("[]", "an object is needed"),
        ('{"inputs": [], "inputs": []}', 'the member "inputs" twice'),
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
        ({"inputs": [good | {"data": [1, None]}]}, "element 1 is null"),
        ({"inputs": [good | {"data": [1, {}]}]}, "holds an object"),
        ({"inputs": [good | {"parameters": {"binary_data_size": 8}}]}, "has both"),
        ({"inputs": [good | {"data": None, "parameters": {"binary_data_size": 8}}]}, "the body has 0 left"),
        ({"inputs": [good | {"parameters": {"shared_memory_region": "r"}}]}, 'obey the parameter "shared_memory'),
        ({"inputs": [good], "parameters": {"sequence_id": 1}}, 'obey the parameter "sequence_id"'),
        ({"inputs": [good], "outputs": [{"name": "y", "parameters": {"top": 1}}]}, 'obey the parameter "top"'),
        ({"inputs": [good], "outputs": [{"name": "z"}]}, 'no output named "z"'),
    ]:
        status, text = server.request("POST", "/v2/models/m/infer", body)
        assert (status, cause in json.loads(text)["error"]) == (400, True), text
    assert server.request("POST", "/v2/models/m/infer", "{}", {"Inference-Header-Content-Length": "9"})[0] == 400
    assert server.request("POST", "/v2/models/m/infer", " " * 200_001)[0] == 413
    assert server.request("POST", "/v2/models/m/infer", " " * 20_000_000)[0] == 413
    assert "compressed" in server.request("POST", "/v2/models/m/infer", "{}", {"Content-Encoding": "gzip"})[1]
    assert server.request("POST", "/v2/models/other/infer", {"inputs": [good]})[0] == 404
    assert server.request("GET", "/v2/models/m/versions/2")[0] == 404
    assert server.infer("m", x=np.float32([[1, 2]]))[1]["y"].tolist() == [[2, 4]]


@pytest.mark.parametrize(
    ("start", "repeated", "end", "cause"),
    [
        ("", "[[", "", "nested more than 64 deep"),
        ("[", "0,", "0]", "more than 65536 values"),
        ('{"inputs":[{"name":"x","datatype":"FP32","shape":[1,2],"data":[', "0,", "0]}]}", "has 10000001"),
    ],
)
def test_large_json_is_refused_in_little_memory(serve, start, repeated, end, cause):
    server = serve(scaled(2))
    before_kib = server.process_status("VmHWM")
    status, text = server.request("POST", "/v2/models/m/infer", start + repeated * 10**7 + end)
    assert status == 400 and cause in text
    assert server.process_status("VmHWM") - before_kib < 40 << 10


def test_json_is_read_however_it_is_written(serve):
    server = serve(identity(["n"]))
    data = "[NaN, Infinity, -Infinity, 1e-45, 0.1, 16777217, 18446744073709551615]"
    body = (
        f'\ufeff {{"inputs": [{{"data": {data}, "shape": [7], "datatype": "FP32", "n\\u0061me": "x"}}], "id": "é"}}\n'
    )
    answer = json.loads(server.request("POST", "/v2/models/%6d/infer?from=proxy", body.encode())[1])
    assert answer["id"] == "é"
    np.testing.assert_array_equal(np.float32(answer["outputs"][0]["data"]), np.float32(json.loads(data)))
    x = noise(100_000)
    np.testing.assert_array_equal(np.float32(server.infer("m", x=x)[1]["y"]), x)


def test_a_burst_of_connections_is_answered(serve):
    server = serve(scaled(2))
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(server.open_socket()) for _ in range(64)]
        for client in clients:
            client.sendall(HEALTH)
        assert all(select.select([client], [], [], 20)[0] for client in clients)


def test_idle_connections_cost_no_thread_and_lock_nobody_out(serve):
    server = serve(scaled(2), limits=["--nofile=200"])
    threads = server.process_status("Threads")
    with contextlib.ExitStack() as stack:
        for _ in range(500):
            stack.enter_context(server.open_socket())
        assert server.infer("m", x=np.float32([[1, 2]]))[1]["y"].tolist() == [[2, 4]]
        assert server.process_status("Threads") == threads


def test_requests_may_be_pipelined_chunked_or_wait_to_continue(serve):
    body = json.dumps(request_of(x=np.float32([[1, 2]]))).encode()
    start = b"POST /v2/models/m/infer HTTP/1.1\r\nHost: localhost\r\n"
    with serve(scaled(2)).open_socket() as client, client.makefile("rb") as stream:

        def response(has_body=True):
            status = stream.readline().split()[1]
            length = int(http.client.parse_headers(stream).get("Content-Length", 0))
            return int(status), stream.read(length if has_body else 0)

        chunks = b"".join(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in (body[:9], body[9:], b""))
        client.sendall(
            HEALTH.replace(b"GET", b"HEAD") + start + b"Transfer-Encoding: chunked\r\n\r\n" + chunks + HEALTH
        )
        assert response(has_body=False)[0] == 200
        assert b"[2,4]" in response()[1]
        assert response() == (200, b'{"live":true}')
        client.sendall(start + b"Expect: 100-continue\r\nContent-Length: %d\r\n\r\n" % len(body))
        assert response()[0] == 100
        client.sendall(body)
        assert b"[2,4]" in response()[1]
        client.sendall(b"what is this\r\n\r\n")
        assert response()[0] == 400


def test_a_client_that_reads_late_gets_every_answer_whole(serve):
    x = noise(60_000)
    head = {"name": "x", "shape": x.shape, "datatype": "FP32", "parameters": {"binary_data_size": x.nbytes}}
    head = json.dumps({"inputs": [head], "parameters": {"binary_data_output": True}}).encode()
    lengths = b"Inference-Header-Content-Length: %d\r\nContent-Length: %d" % (len(head), len(head) + x.nbytes)
    request = b"POST /v2/models/m/infer HTTP/1.1\r\n" + lengths + b"\r\n\r\n" + head + x.tobytes()
    with serve(identity(["n"])).open_socket() as client, client.makefile("rb") as stream, ThreadPoolExecutor() as pool:
        pool.submit(client.sendall, request * 100)
        time.sleep(1)  # The socket's buffers fill up.
        for _ in range(100):
            assert b" 200 " in stream.readline()
            assert stream.read(int(http.client.parse_headers(stream)["Content-Length"])).endswith(x.tobytes())


def test_a_run_ends_with_its_timeout(serve):
    endless = """g (int64[1] n, float[1] x) => (float[1] y) { k = Squeeze(n) y = Loop(k, T, x)
        <body = b (int64 i, bool c, float[1] s) => (bool d, float[1] t) { d = Identity(c) t = Neg(s) }> }"""
    server = serve(parse(endless, T=True).SerializeToString(), "--timeout", 2)
    x = np.float32([1])
    hasty = request_of(n=np.array([10**15]), x=x) | {"parameters": {"timeout": 50_000}}
    assert server.request("POST", "/v2/models/m/infer", hasty) == (
        504,
        '{"error":"the request had no result within 0.05 s"}',
    )
    assert server.infer("m", n=np.array([10**15]), x=x)[0] == 504
    assert server.infer("m", n=np.array([3]), x=x)[1]["y"] == [-1]
    server.process.terminate()
    assert server.process.wait(30) == 0


def test_a_full_queue_gives_503_and_a_long_wait_504(serve):
    server = serve(scaled(2), "--max-queue", 1, "--max-delay", 600, "--timeout", 2)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(server.infer, "m", x=noise(1, 2))
        wait_until(lambda: server.metric("queued_requests") == 1)
        assert server.infer("m", x=noise(1, 2))[0] == 503
        assert waiting.result()[0] == 504
    assert server.metric("queued_requests") == 0


@pytest.mark.parametrize("rest", [b"Host: loc", b"Host: localhost\r\nContent-Length: 9\r\n\r\n{"])
def test_a_request_that_never_ends_gives_408(serve, rest):
    with serve(scaled(2), "--timeout", 0.5).open_socket() as connection:
        connection.sendall(b"POST /v2/models/m/infer HTTP/1.1\r\n" + rest)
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
