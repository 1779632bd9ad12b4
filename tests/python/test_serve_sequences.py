"""Engines with states, served through Triton's sequence extension."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx_text import parse
from serving import request_of, serving, side_by_side, wait_until

import temper

# It gives all that its sequence has been given, times a factor. `at` can fail a run, and `trips` can hold it up.
RECORDER = """g (float[n] x, int64[1] at, int64[1] trips, float[p] past) => (float[?] y, float[?] present) {
  present = Concat <axis = 0> (past, x)  factor = Gather (Factors, at)  count = Squeeze (trips)
  slow = Loop (count, T, factor) <body = b (int64 i, bool c, float[1] s) => (bool d, float[1] t) {
    d = Identity (c)  t = Abs (s) }>
  y = Mul (present, slow) }"""
FOREVER = 10**15


@pytest.fixture
def save(tmp_path, device):
    def save(factor):
        model = parse(RECORDER, T=True, Factors=np.float32([factor, 0])).SerializeToString()
        temper.build(model, device=device, states={"present": "past"}, time_budget=0).save(tmp_path / "m.temper")

    return save


@pytest.fixture
def start(command, tmp_path, device, save):
    save(1)
    return lambda *options: serving(command, tmp_path / "m.temper", "--device", device, *options)


def body_of(sequence, values, at=0, trips=1, **parameters):
    flags = {name if name == "timeout" else f"sequence_{name}": value for name, value in parameters.items()}
    inputs = request_of(x=np.float32(values), at=np.int64([at]), trips=np.int64([trips]))
    return inputs | {"parameters": {"sequence_id": sequence} | flags}


def result_of(status, text):
    """The output, or else the status with the message."""
    body = json.loads(text)
    return body["outputs"][0]["data"] if status == 200 else (status, body["error"])


def send(server, *arguments, **options):
    return result_of(*server.request("POST", "/v2/models/m/infer", body_of(*arguments, **options)))


def hold_up(server):
    """Keeps sequence 1 busy for a second with a request that then fails, and starts sequence 2 on the other context."""
    connection = server.connect()
    connection.request("POST", "/v2/models/m/infer", json.dumps(body_of(1, [9], trips=FOREVER, timeout=1_000_000)))
    assert send(server, 2, [7], start=True) == [7]
    return connection


def expect_refusal(result, status, message):
    assert result[0] == status and message in result[1], result


def test_tritons_client_runs_many_sequences_side_by_side(start):
    triton = pytest.importorskip("tritonclient.http")

    def converse(number):
        client = triton.InferenceServerClient(f"127.0.0.1:{server.port}")
        sequence, said = str(number // 2) if number % 2 else number // 2, []
        for step in range(12):
            said += [100.0 * number + step] * (1 + 20 * (step % 2))
            tensors = {"x": np.float32(said[-1:] * (1 + 20 * (step % 2))), "at": np.int64([0]), "trips": np.int64([1])}
            inputs = [
                triton.InferInput(name, x.shape, "FP32" if name == "x" else "INT64").set_data_from_numpy(x)
                for name, x in tensors.items()
            ]
            result = client.infer("m", inputs, sequence_id=sequence, sequence_start=step == 0, sequence_end=step == 11)
            assert result.as_numpy("y").tolist() == said

    with start("--contexts", 3) as server:
        side_by_side(converse, range(2, 14))
        client = triton.InferenceServerClient(f"127.0.0.1:{server.port}")
        assert "sequence" in client.get_server_metadata()["extensions"]
        assert client.get_model_config("m")["sequence_batching"] == {"max_sequence_idle_microseconds": 60_000_000}
        assert [server.metric(name) for name in ("sequences_started", "open_sequences", "state_bytes")] == [12, 0, 0]


def test_a_request_without_a_place_in_a_sequence_is_told_why(start):
    with start() as server:
        expect_refusal(send(server, 0, [1]), 400, "needs a sequence_id")
        expect_refusal(send(server, "", [1], start=True), 400, "need a sequence_id that is not 0 or empty")
        expect_refusal(send(server, -1, [1], start=True), 400, '"sequence_id" must be')
        expect_refusal(send(server, "x" * 129, [1], start=True), 400, "has 129 bytes")
        expect_refusal(send(server, 2**64 - 1, [1]), 400, f"sequence {2**64 - 1} has ended or never started")
        assert send(server, "é", [1], start=True, end=True) == [1]
        expect_refusal(send(server, "é", [1]), 400, 'sequence "é" has ended or never started')


def test_a_failed_request_changes_nothing_and_a_start_begins_again(start):
    with start() as server:
        expect_refusal(send(server, 1, [9], at=5, start=True), 400, "index")
        assert (server.metric("open_sequences"), server.metric("state_bytes")) == (0, 0)
        assert send(server, 1, [1], start=True) == [1]
        for flags in ({}, {"start": True}, {"end": True}):
            expect_refusal(send(server, 1, [9], at=5, **flags), 400, "index")
        expect_refusal(send(server, 1, [9], trips=FOREVER, timeout=50_000), 504, "no result")
        assert send(server, 1, [2]) == [1, 2]
        assert send(server, 1, [3], start=True) == [3]
        assert server.metric("open_sequences") == 1


def test_requests_of_a_sequence_wait_in_order_while_others_pass(start):
    with start("--contexts", 2, "--timeout", 600) as server, ThreadPoolExecutor(4) as pool:
        assert send(server, 1, [0], start=True) == [0]
        held = hold_up(server)
        later = []
        for value in (1, 2, 3):
            later.append(pool.submit(send, server, 1, [value] * (5000 if value == 2 else 1)))
            wait_until(lambda: later[-1].done() or server.metric("queued_requests") >= len(later))
        assert send(server, 2, [8]) == [7, 8]
        assert held.getresponse().status == 504
        held.close()
        assert later[-1].result() == [0, 1, *[2] * 5000, 3]


def test_sequences_are_bounded_in_number_and_memory(start):
    with start("--max-sequences", 2, "--max-state-bytes", 2000) as server:
        assert [send(server, number, [number], start=True) for number in (1, 2)] == [[1], [2]]
        expect_refusal(send(server, 3, [3], start=True), 503, "limit of 2 open sequences")
        assert 2 * 128 * 4 <= server.metric("state_bytes") < 1100
        expect_refusal(send(server, 1, [1] * 300), 503, "all sequences may take 2000")
        assert send(server, 2, [2], end=True) == [2, 2]
        assert send(server, 1, [1] * 300) == [1] * 301
        expect_refusal(send(server, 3, [3], start=True), 503, "all sequences may take 2000")
        assert server.metric("open_sequences") == 1


def test_an_idle_sequence_expires_and_frees_its_place(start):
    with start("--max-sequences", 1, "--sequence-timeout", 0.1) as server:
        assert send(server, 1, [1], start=True) == [1]
        wait_until(lambda: server.metric("open_sequences") == 0)
        expect_refusal(send(server, 1, [2]), 400, "sequence 1 was ended, since it was idle for 0.1 s")
        assert (server.metric("sequences_expired"), server.metric("state_bytes")) == (1, 0)
        assert send(server, 2, [2], start=True) == [2]


def test_after_a_hang_up_a_whole_request_counts_and_part_of_one_does_not(start):
    with start() as server:
        assert send(server, 1, [1], start=True) == [1]
        for value, missing in [(2, 1), (3, 0)]:
            body = json.dumps(body_of(1, [value])).encode()
            with server.open_socket() as connection:
                head = b"POST /v2/models/m/infer HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % len(body)
                connection.sendall(head + body[: len(body) - missing])
        wait_until(lambda: server.metric("runs_total") == 2)
        assert send(server, 1, [4]) == [1, 3, 4]


def test_a_sequence_stays_on_its_engine_through_reloads_until_an_unload(start, save):
    with start() as server:
        threads = server.process_status("Threads")
        for factor in (1, 2):
            assert [send(server, f"{name}{factor}", [1], start=True) for name in "ab"] == [[factor]] * 2
            save(factor + 1)
            assert server.request("POST", "/v2/repository/models/m/load")[0] == 200
        assert [send(server, f"a{factor}", [5], end=True) for factor in (1, 2)] == [[1, 5], [2, 10]]
        assert send(server, "b1", [1], start=True, end=True) == [3]
        expect_refusal(send(server, "b1", [1]), 400, "has ended")
        assert send(server, "b2", [2], end=True) == [2, 4]
        wait_until(lambda: server.process_status("Threads") <= threads)  # The old engines are gone.

        assert send(server, 1, [1], start=True) == [3]
        for route in ("load", "unload", "load"):
            assert server.request("POST", f"/v2/repository/models/m/{route}")[0] == 200
        assert (server.metric("open_sequences"), server.metric("state_bytes")) == (0, 0)
        expect_refusal(send(server, 1, [1]), 400, "has ended")


def test_sigterm_finishes_the_queued_requests_of_open_sequences(start):
    with start("--contexts", 2, "--timeout", 600) as server, ThreadPoolExecutor(2) as pool:
        assert send(server, 1, [1], start=True) == [1]
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: server.metric("loads_total") == 2)
        held = hold_up(server)
        queued = pool.submit(send, server, 1, [2])
        wait_until(lambda: queued.done() or server.metric("queued_requests") == 1)
        server.process.terminate()
        assert queued.result() == [1, 2]
        assert server.process.wait(30) == 0
        held.close()


def test_each_sequence_has_a_paged_cache_of_its_own(command, tmp_path, device):
    network = temper.Network()
    x = network.input("x", np.float32, ["tokens", 1, 8])
    network.mark_output(network.add("temper::PagedAttention", x, x, x, name="y"))
    engine = temper.build(network, device=device, time_budget=0)
    engine.save(tmp_path / "m.temper")
    assert temper.verify(engine).steps == 4 and temper.verify(engine)
    rows = np.random.default_rng(0).standard_normal((2, 3, 1, 8), np.float32)
    with serving(command, tmp_path / "m.temper", "--device", device) as server:
        for step, sequence in np.ndindex(3, 2):
            seen = rows[sequence, : step + 1]
            body = request_of(x=seen[-1:]) | {"parameters": {"sequence_id": sequence + 1, "sequence_start": step == 0}}
            shares = np.exp(seen[:, 0] @ seen[-1, 0] / np.sqrt(8))
            y = result_of(*server.request("POST", "/v2/models/m/infer", body))
            np.testing.assert_allclose(y, shares @ seen[:, 0] / shares.sum(), atol=1e-5)
