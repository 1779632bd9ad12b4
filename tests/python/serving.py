"""A `temper serve` process on a free loopback port."""

import contextlib
import http.client
import json
import re
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from onnx import helper
from small_models import model_of

TYPE_NAMES = {"float32": "FP32", "float16": "FP16", "int64": "INT64", "uint8": "UINT8", "bool": "BOOL"}


class Server:
    def __init__(self, process):
        self.process = process
        self.port = int(self.wait_for_log(r"listening on http://127\.0\.0\.1:(\d+)").group(1))

    def wait_for_log(self, pattern):
        seen = []
        for line in self.process.stderr:
            if found := re.search(pattern, line):
                return found
            seen.append(line)
        raise AssertionError(f"the server ended without saying {pattern!r}: {seen}")

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)

    def open_socket(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=60)

    def process_status(self, field):
        return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1])

    def request(self, method, path, body=None, headers=None):
        with contextlib.closing(self.connect()) as connection:
            connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers or {})
            response = connection.getresponse()
            return response.status, response.read().decode()

    def infer(self, model, **inputs):
        """The status, and the outputs by name or the error's message."""
        status, text = self.request("POST", f"/v2/models/{model}/infer", request_of(**inputs))
        body = json.loads(text)
        if status != 200:
            return status, body["error"]
        return status, {output["name"]: np.reshape(output["data"], output["shape"]) for output in body["outputs"]}

    def metric(self, name):
        return float(re.search(rf"^temper_{name}\S* (\S+)$", self.request("GET", "/metrics")[1], re.MULTILINE).group(1))


def request_of(**inputs):
    return {
        "inputs": [
            {"name": name, "shape": x.shape, "datatype": TYPE_NAMES[x.dtype.name], "data": x.tolist()}
            for name, x in inputs.items()
        ]
    }


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextlib.contextmanager
def serving(command, *arguments, limits=()):
    """`limits` are options of prlimit."""
    line = [*(["prlimit", *limits] if limits else []), command, "serve", "--port", "0", *map(str, arguments)]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        try:
            server = Server(process)
            wait_until(lambda: server.request("GET", "/v2/health/ready")[0] == 200)
            yield server
        finally:
            process.kill()


def scaled(factor):
    return model_of([helper.make_node("Mul", ["x", "k"], ["y"])], {"x": ["n", 2]}, ["y"], {"k": np.float32([factor])})


def side_by_side(function, items):
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(function, items))
