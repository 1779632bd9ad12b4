"""What Triton's clients ask of `temper serve`."""

import json

import numpy as np
import pytest
from onnx_text import parse
from serving import scaled
from small_models import convolution, difference, expected, identity, noise

triton = pytest.importorskip("tritonclient.http")
both_encodings = pytest.mark.parametrize("binary", [False, True])


def client_of(server):
    return triton.InferenceServerClient(f"127.0.0.1:{server.port}")


def input_of(x, binary=True, datatype="FP32"):
    return triton.InferInput("x", x.shape, datatype).set_data_from_numpy(x, binary_data=binary)


@both_encodings
def test_the_client_works_unmodified(serve, binary):
    client = client_of(serve(convolution()))
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("m")
    assert not client.is_model_ready("other")
    assert client.get_server_metadata()["name"] == "temper"
    assert client.get_model_metadata("m", "1")["inputs"] == [{"name": "x", "datatype": "FP32", "shape": [-1, 3, 6, 7]}]
    x = noise(2, 3, 6, 7)
    for outputs in (None, [triton.InferRequestedOutput("y", binary_data=binary)]):
        result = client.infer("m", [input_of(x, binary)], outputs=outputs, request_id="r1", timeout=60_000_000)
        assert result.get_response()["id"] == "r1"
        np.testing.assert_allclose(result.as_numpy("y"), expected(convolution(), {"x": x}), atol=1e-4)
    for options in ({"priority": 1}, {"sequence_id": 7}, {"parameters": {"temperature": 0.5}}):
        with pytest.raises(triton.InferenceServerException, match="does not obey the parameter"):
            client.infer("m", [input_of(x)], **options)


def test_the_config_has_a_batch_only_where_requests_are_batched(serve):
    config = client_of(serve(convolution(), "--max-batch", 8, "--max-delay", 0.001)).get_model_config("m")
    assert (config["max_batch_size"], config["dynamic_batching"]) == (8, {"max_queue_delay_microseconds": 1000})
    assert (config["input"][0]["data_type"], config["input"][0]["dims"]) == ("TYPE_FP32", [3, 6, 7])
    config = client_of(serve(identity([2, 5]))).get_model_config("m", "1")
    assert (config["max_batch_size"], config["output"][0]["dims"], "dynamic_batching" in config) == (0, [2, 5], False)


def test_statistics_count_items_runs_and_failures(serve):
    client = client_of(serve(scaled(2)))
    for rows in (1, 3, 3):
        client.infer("m", [input_of(noise(rows, 2))])
    with pytest.raises(triton.InferenceServerException):
        client.infer("m", [input_of(noise(1, 3))])
    assert client.get_inference_statistics() == client.get_inference_statistics("m", "1")
    (stats,) = client.get_inference_statistics("m")["model_stats"]
    assert (stats["inference_count"], stats["execution_count"]) == (7, 3)
    requests = stats["inference_stats"]
    assert (requests["success"]["count"], requests["fail"]["count"]) == (3, 1)
    assert 0 < requests["queue"]["ns"] + requests["compute_infer"]["ns"] < requests["success"]["ns"]
    assert {batch["batch_size"]: batch["compute_infer"]["count"] for batch in stats["batch_stats"]} == {1: 1, 3: 2}


def test_a_model_is_unloaded_and_loaded_again(serve):
    server = serve(scaled(2))
    client = client_of(server)
    assert client.get_model_repository_index() == [{"name": "m", "version": "1", "state": "READY"}]
    client.unload_model("m")
    assert client.is_server_ready() and not client.is_model_ready("m")
    assert client.get_model_repository_index()[0]["state"] == "UNAVAILABLE"
    assert server.request("POST", "/v2/repository/index", {"ready": True}) == (200, "[]")
    assert server.infer("m", x=noise(1, 2)) == (404, 'the model "m" has been unloaded')
    with pytest.raises(triton.InferenceServerException, match='does not obey the parameter "config"'):
        client.load_model("m", config="{}")
    client.load_model("m")
    assert client.infer("m", [input_of(np.float32([[1, 2]]))]).as_numpy("y").tolist() == [[2, 4]]
    assert server.metric("loads_total") == 2


@both_encodings
def test_classification_gives_the_highest_elements_of_each_item(serve, binary):
    def classes(shape, x, count):
        output = triton.InferRequestedOutput("y", binary_data=binary, class_count=count)
        result = client_of(serve(identity(shape))).infer("m", [input_of(np.float32(x))], outputs=[output])
        return result.as_numpy("y").astype(str).tolist()

    assert classes(["n", 3], [[1, 5, 0.5], [2, -1, 2]], 2) == [["5:1", "1:0"], ["2:0", "2:2"]]
    assert classes([1, 3], [[1.1, 3.3, 0.5]], 9) == ["3.3:1", "1.1:0", "0.5:2"]


@both_encodings
def test_strings_cross_as_bytes(serve, binary):
    server = serve(parse("g (string[n] x) => (string[n] y) { y = StringConcat(x, x) }").SerializeToString())
    client = client_of(server)
    assert client.get_model_metadata("m")["outputs"] == [{"name": "y", "datatype": "BYTES", "shape": [-1]}]

    def doubled(*strings):
        x = input_of(np.array(strings, object), binary, "BYTES")
        y = client.infer("m", [x], outputs=[triton.InferRequestedOutput("y", binary_data=binary)]).as_numpy("y")
        return [each if binary else each.encode() for each in y]

    strings = [b'a "b"\n', b"", "żółw 🐢".encode()]
    assert doubled(*strings) == [each * 2 for each in strings]
    with pytest.raises(triton.InferenceServerException, match="element 1 has a zero byte"):
        doubled(b"a", b"b\0c")
    with pytest.raises(triton.InferenceServerException, match="larger than the limit"):
        doubled(b"a" * 10**5, *[b""] * 10**3)
    assert raw_answer(server, b"ab") == ([1], b"\4\0\0\0abab")


def raw_answer(server, body):
    """The shape and the bytes of the output, or else the error."""
    connection = server.connect()
    connection.request("POST", "/v2/models/m/infer", body, {"Inference-Header-Content-Length": "0"})
    response = connection.getresponse()
    answer = response.read()
    connection.close()
    if response.status != 200:
        return json.loads(answer)["error"]
    json_bytes = int(response.headers["Inference-Header-Content-Length"])
    return json.loads(answer[:json_bytes])["outputs"][0]["shape"], answer[json_bytes:]


def test_a_raw_body_is_the_only_input(serve):
    x = noise(6).tobytes()
    assert raw_answer(serve(identity(["n", "length", 2])), x) == ([1, 3, 2], x)
    server = serve(identity(["n", 2]))
    assert raw_answer(server, x) == ([3, 2], x)
    assert "but it has 23" in raw_answer(server, x[:-1])
    assert "does not decide the shape" in raw_answer(serve(identity(["n", "h", "w"])), x)
    assert "the model has 2" in raw_answer(serve(difference()), x)
