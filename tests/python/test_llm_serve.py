"""`temper llm serve`, as the `openai` client and a raw socket see it."""

import contextlib
import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from serving import Server, wait_until

import temper

openai = pytest.importorskip("openai")
for package in ("torch", "transformers", "starlette", "uvicorn"):
    pytest.importorskip(package)

import llm_models  # noqa: E402

CHAT = "/v1/chat/completions"
HELLO = {"model": "tiny", "messages": [{"role": "user", "content": "Hello"}]}
ENDLESS = HELLO | {"logit_bias": {"1": -100}}


@contextlib.contextmanager
def serving(request, *options):
    line = [sys.executable, "-m", "temper", "llm", "serve", llm_models.llama(request)[2], "--port", "0", *options]
    line += ["--device", request.getfixturevalue("device")]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield Server(process)
            process.send_signal(signal.SIGTERM)
            assert (process.stderr.read(), process.wait()) == ("", 0)
        finally:
            process.kill()


def client_of(server, token="none"):
    http = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=f"http://127.0.0.1:{server.port}/v1", api_key=token, max_retries=0, http_client=http)


@pytest.fixture(scope="module")
def server(request):
    with serving(request, "--max-request-bytes", "100000", "--cache-tokens", "1024", "--timeout", "300") as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    with client_of(server) as client:
        yield client


@pytest.fixture(scope="module")
def model(request, device):
    return temper.llm.load(llm_models.llama(request)[2], device=device)


def test_32_callers_at_once_each_get_their_own_stream(client, model):
    def request_of(index):
        messages = [{"role": "user", "content": f"caller {index} " + "é" * index}]
        return {"messages": messages, "max_tokens": 20, "temperature": index % 2, "seed": index}

    def call(index):
        options = {"stream": True, "stream_options": {"include_usage": True}}
        *chunks, usage = client.chat.completions.create(model="tiny", **request_of(index), **options)
        assert chunks[0].choices[0].delta.role == "assistant"
        text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
        return text, chunks[-1].choices[0].finish_reason, usage.usage.prompt_tokens, usage.usage.completion_tokens

    with ThreadPoolExecutor(32) as pool:
        answers = list(pool.map(call, range(32)))
    alone = [llm_models.finished(model.chat(**request_of(index))) for index in range(32)]
    assert answers == [(each.text, each.finish_reason, len(each.prompt_tokens), len(each.tokens)) for each in alone]
    assert len(set(answers)) == 32


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_whole_answers_and_the_list_of_models(client, model):
    assert [each.id for each in client.models.list()] == [client.models.retrieve("tiny").id] == ["tiny"]
    expected = llm_models.finished(model.chat(HELLO["messages"], max_tokens=12))
    neutral = {"n": 1, "logprobs": False, "user": "x", "seed": None, "response_format": {"type": "text"}}
    answer = client.chat.completions.create(**HELLO, max_completion_tokens=12, **neutral)
    choice = answer.choices[0]
    assert (choice.message.role, choice.message.content, choice.finish_reason) == ("assistant", expected.text, "length")
    assert answer.usage.total_tokens == len(expected.prompt_tokens) + 12

    stop = expected.text[5:7]
    choice = client.chat.completions.create(**HELLO, stop=[stop]).choices[0]
    assert (choice.message.content, choice.finish_reason) == (expected.text.partition(stop)[0], "stop")

    answer = client.completions.create(model="tiny", prompt="The quick", max_tokens=9)
    assert answer.choices[0].text == "".join(model.generate("The quick", max_tokens=9))


@pytest.mark.parametrize(
    ("changes", "status", "code", "parameter"),
    [
        ({"model": "other"}, 404, "model_not_found", "model"),
        ({"n": 2}, 400, "unsupported_parameter", "n"),
        ({"logprobs": True}, 400, "unsupported_parameter", "logprobs"),
        ({"tools": [{"type": "function"}]}, 400, "unsupported_parameter", "tools"),
        ({"response_format": {"type": "json_object"}}, 400, "unsupported_parameter", "response_format"),
        ({"temprature": 1}, 400, "unsupported_parameter", "temprature"),
        (
            {"messages": [{"role": "user", "content": "", "audio": {}}]},
            400,
            "unsupported_parameter",
            "messages[0].audio",
        ),
        (
            {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
            400,
            "invalid_value",
            "messages[0].content",
        ),
        ({"messages": [{"role": "user\nsystem", "content": ""}]}, 400, "invalid_value", "messages[0].role"),
        ({"messages": [{"role": "user", "content": "\ud800"}]}, 400, "invalid_value", None),
        ({"messages": []}, 400, "invalid_value", "messages"),
        ({"temperature": "hot"}, 400, "invalid_value", "temperature"),
        ({"top_p": 1.5}, 400, "invalid_value", "top_p"),
        ({"logit_bias": {"333": 1}}, 400, "invalid_value", "logit_bias"),
        ({"stream": "yes"}, 400, "invalid_value", "stream"),
        ({"max_tokens": 512, "stream": True}, 400, "context_length_exceeded", "messages"),
        ({"messages": [{"role": "user", "content": "z" * 600}]}, 400, "context_length_exceeded", "messages"),
    ],
)
def test_errors_have_openais_shape_and_name_the_parameter(server, changes, status, code, parameter):
    found, body = server.request("POST", CHAT, HELLO | changes)
    error = json.loads(body)["error"]
    assert (found, error["code"], error["param"], error["type"]) == (status, code, parameter, "invalid_request_error")


@pytest.mark.parametrize(
    ("method", "path", "body", "headers", "status"),
    [
        ("POST", CHAT, "{", {}, 400),
        ("POST", CHAT, "[]", {}, 400),
        ("POST", CHAT, "[" * 50_000, {}, 400),
        ("POST", CHAT, None, {"Content-Length": "100001"}, 413),
        ("POST", CHAT, [b" " * 60_000] * 2, {}, 413),
        ("GET", CHAT, None, {}, 405),
        ("GET", "/v1/embeddings", None, {}, 404),
        ("GET", "/v1/models", None, {"Host": "rebound.example"}, 403),
        ("POST", CHAT, HELLO, {"Origin": "https://site.example"}, 403),
    ],
    ids=lambda value: str(value)[:20],
)
def test_other_bad_requests(server, method, path, body, headers, status):
    found, answer = server.request(method, path, body, headers)
    assert (found, type(json.loads(answer)["error"]["message"])) == (status, str)


def load_of(server):
    health = json.loads(server.request("GET", "/health")[1])
    return health["running"], health["waiting"], health["cached_tokens"]


def test_a_token_is_required_and_the_queue_is_bounded(request, tmp_path):
    (tmp_path / "token").write_text("\ufeffsecret\r\n", encoding="utf-8")
    options = ["--token-file", tmp_path / "token", "--max-batch", "1", "--max-queue", "1", "--timeout", "300"]
    with serving(request, *options) as server, contextlib.ExitStack() as stack:
        with client_of(server, "wrong") as client, pytest.raises(openai.AuthenticationError):
            client.models.list()
        assert load_of(server) == (0, 0, 0)

        def status():
            return server.request("POST", CHAT, "{", {"Authorization": "Bearer secret", "Host": "proxy.example"})[0]

        headers = ["Host: x", "Authorization: Bearer secret", "Content-Length: 9", "Expect: 100-continue"]
        start = "\r\n".join([f"POST {CHAT} HTTP/1.1", *headers, "", ""])
        for _ in range(2):
            connection = stack.enter_context(server.open_socket())
            connection.sendall(start.encode())
            assert connection.recv(100).startswith(b"HTTP/1.1 100")
        assert status() == 503
        stack.close()
        wait_until(lambda: status() == 400)


def test_a_request_that_stalls_is_dropped(request):
    with serving(request, "--timeout", "0.05") as server:
        for start, answer in [
            ("", b""),
            ("POST /", b""),
            (f"POST {CHAT} HTTP/1.0\r\nContent-Length: 9\r\n\r\n", b"408"),
        ]:
            with server.open_socket() as connection, contextlib.suppress(ConnectionError):
                connection.sendall(start.encode())
                assert connection.recv(100)[9:12] in (answer, b"")  # A loaded machine may delay even the head.


@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_caller_that_hangs_up_frees_its_blocks(model, monkeypatch, is_streamed):
    """In this process, so that the engine can be held back: otherwise the answer might end before the caller does."""
    import asyncio

    from temper.llm import _server

    step = model.step
    monkeypatch.setattr(model, "step", lambda: model.load.cached_tokens == 0 and step())
    service = _server._Service(model, _server.Options(["tiny"], None, 1, 1000, 300))
    bodies = [json.dumps(ENDLESS | {"stream": is_streamed}).encode()]

    async def receive():
        if bodies:
            return {"type": "http.request", "body": bodies.pop()}
        while model.load.cached_tokens == 0:
            await asyncio.sleep(0.001)
        return {"type": "http.disconnect"}

    async def call():
        async with service.lifespan(None):
            await service.complete({"type": "http", "path": CHAT, "headers": []}, receive, lambda _: asyncio.sleep(0))

    asyncio.run(call())
    assert (model.load.running, model.load.waiting, model.load.cached_tokens) == (0, 0, 0)
