#!/usr/bin/env python3
"""Measure `temper serve` on the loopback address. Every answer is checked.

overhead     what the server adds to a small request
soak         64 clients for 60 s, through reloads, and the server's memory
connections  64 clients for 60 s beside 1,000 idle connections: the health route's time, and a small request's beside
             that of --baseline, another build of the command
batching     BERT's throughput on requests of mixed lengths, with and without batching (for a GPU)
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import random
import re
import resource
import select
import selectors
import signal
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from encoder import SIZES, export_encoder

DIGITS = Path(__file__).parents[1] / "examples" / "digits" / "digits.onnx"
CLIENTS = 64
IDLE_CONNECTIONS = 1000
HEALTH = b"GET /v2/health/ready HTTP/1.1\r\nHost: localhost\r\n\r\n"


@dataclass
class Question:
    """A request as it goes over the wire, and the answer that another implementation gives."""

    wire: bytes
    expected: Any
    tolerance: float

    @staticmethod
    def of(inputs: dict[str, Any], expected: Any, tolerance: float) -> "Question":
        types = {"float32": "FP32", "int64": "INT64"}
        entries = [
            {
                "name": name,
                "shape": x.shape,
                "datatype": types[x.dtype.name],
                "parameters": {"binary_data_size": x.nbytes},
            }
            for name, x in inputs.items()
        ]
        head = json.dumps({"inputs": entries, "parameters": {"binary_data_output": True}}).encode()
        body = head + b"".join(x.tobytes() for x in inputs.values())
        lengths = f"Inference-Header-Content-Length: {len(head)}\r\nContent-Length: {len(body)}"
        start = f"POST /v2/models/m/infer HTTP/1.1\r\nHost: localhost\r\n{lengths}\r\n\r\n"
        return Question(start.encode() + body, expected, tolerance)

    def check(self, headers: dict[bytes, bytes], body: bytes) -> None:
        actual = np.frombuffer(body[int(headers[b"Inference-Header-Content-Length"]) :], np.float32)
        if not np.linalg.norm(actual - self.expected) <= self.tolerance * np.linalg.norm(self.expected):
            raise RuntimeError("an answer is wrong")


class Client:
    """As little HTTP as will do, so that the figures are the server's."""

    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=60)
        self.stream = self.socket.makefile("rb")

    def receive(self) -> tuple[dict[bytes, bytes], bytes]:
        status = self.stream.readline()
        headers = dict(line.split(b":", 1) for line in iter(self.stream.readline, b"\r\n"))
        body = self.stream.read(int(headers[b"Content-Length"]))
        if b" 200 " not in status:
            raise RuntimeError(f"{status!r}: {body!r}")
        return headers, body

    def ask(self, question: Question) -> float:
        started = time.perf_counter()
        self.socket.sendall(question.wire)
        response = self.receive()
        seconds = time.perf_counter() - started
        question.check(*response)
        return seconds

    def ask_health(self) -> None:
        self.socket.sendall(HEALTH)
        self.receive()

    def close(self) -> None:
        self.stream.close()
        self.socket.close()


@contextlib.contextmanager
def server(args: argparse.Namespace, engine: Path, *options: str) -> Iterator[tuple[int, subprocess.Popen[str]]]:
    line = [args.temper, "serve", f"m={engine}", "--port", "0", "--device", args.device, *options]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        try:
            log = ""
            while "is ready" not in log and process.stderr and (more := process.stderr.readline()):
                log += more
            if not (port := re.search(r"127\.0\.0\.1:(\d+)[^$]*is ready", log)):
                raise RuntimeError(log)
            yield int(port.group(1)), process
        finally:
            process.terminate()


def ask_for_a_while(port: int, questions: list[Question], clients: range, seconds: float) -> int:
    """Each client asks again as soon as it has its answer. A thread for each would crowd the server off the cores."""
    choose, deadline, count = random.Random(clients.start).choice, time.monotonic() + seconds, 0
    with selectors.DefaultSelector() as waiting:

        def send(client: Client) -> None:
            question = choose(questions)
            client.socket.sendall(question.wire)
            waiting.register(client.socket, selectors.EVENT_READ, (client, question))

        for _ in clients:
            send(Client(port))
        while waiting.get_map():
            for key, _events in waiting.select():
                client, question = waiting.unregister(key.fileobj).data
                question.check(*client.receive())
                count += 1
                if time.monotonic() < deadline:
                    send(client)
                else:
                    client.close()
    return count


def load(port: int, questions: list[Question], seconds: float) -> int:
    processes = max(1, len(os.sched_getaffinity(0)) // 2)
    with multiprocessing.get_context("spawn").Pool(processes) as pool:
        return sum(
            pool.starmap(
                ask_for_a_while, [(port, questions, range(i, CLIENTS, processes), seconds) for i in range(processes)]
            )
        )


def build(args: argparse.Namespace, model: Path, *options: str) -> Path:
    engine: Path = args.folder / f"{model.stem}.temper"
    subprocess.run([args.temper, "build", model, "-o", engine, "--device", args.device, "-q", *options], check=True)
    return engine


def digit_questions() -> list[Question]:
    import onnxruntime

    peer = onnxruntime.InferenceSession(DIGITS)
    images = np.random.default_rng(0).random((200, 1, 1, 8, 8), np.float32)
    return [Question.of({"image": x}, peer.run(None, {"image": x})[0].ravel(), 1e-4) for x in images]


def overhead(args: argparse.Namespace) -> None:
    engine, questions = build(args, DIGITS), digit_questions()
    bench = [args.temper, "bench", str(engine), "--device", args.device, "--threads", "1", "--json", "-q"]
    run_ms = json.loads(subprocess.check_output(bench))["median_ms"]
    with server(args, engine, "--threads", "1") as (port, _):
        client = Client(port)
        request_ms = 1000 * statistics.median(client.ask(question) for question in questions * 25)
    print(
        f"a request takes {request_ms:.3f} ms and a run {run_ms:.3f} ms: the server adds {request_ms - run_ms:.3f} ms"
    )


def soak(args: argparse.Namespace) -> None:
    with server(args, build(args, DIGITS), "--contexts", "2") as (port, process), ThreadPoolExecutor() as pool:
        answers = pool.submit(load, port, digit_questions(), 60)
        resident_mib = []
        for _ in range(args.reloads):
            time.sleep(54 / args.reloads)
            resident_mib.append(round(int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) / 256, 1))
            process.send_signal(signal.SIGHUP)
        print(f"{answers.result()} right answers; resident MiB before each reload: {resident_mib}")


def small_request_ms(clients: list[Client], questions: list[Question]) -> list[float]:
    """The median for each client. They take turns, so that all meet the same machine."""
    seconds: list[list[float]] = [[] for _ in clients]
    for _ in range(25):
        for client, times in zip(clients, seconds, strict=True):
            times += map(client.ask, questions)
    return [1000 * statistics.median(times) for times in seconds]


def under_load(port: int, questions: list[Question], seconds: float) -> str:
    health: list[float] = []
    small: list[float] = []
    steady = Client(port)
    with ThreadPoolExecutor() as pool:
        answers = pool.submit(load, port, questions, seconds)
        while not answers.done():
            started = time.perf_counter()
            Client(port).ask_health()  # On a new connection, as a probe's is.
            health.append(1000 * (time.perf_counter() - started))
            small.append(1000 * steady.ask(questions[len(small) % len(questions)]))
            time.sleep(0.05)
    return (
        f"{answers.result()} right answers; health takes {statistics.median(health):.1f} ms, and at most"
        f" {max(health):.1f} in {len(health)} probes; a small request takes {statistics.median(small):.2f} ms"
    )


def connections(args: argparse.Namespace) -> None:
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    questions = digit_questions()
    with contextlib.ExitStack() as stack:
        builds = [args, *([argparse.Namespace(**vars(args) | {"temper": args.baseline})] if args.baseline else [])]
        ports = [stack.enter_context(server(each, build(each, DIGITS), "--threads", "1"))[0] for each in builds]
        idle = select.poll()
        for _ in range(IDLE_CONNECTIONS):
            client = Client(ports[0])
            stack.callback(client.close)
            client.ask_health()
            idle.register(client.socket, select.POLLIN)
        print(f"with {IDLE_CONNECTIONS} idle connections and {CLIENTS} clients:", end=" ")
        print(under_load(ports[0], questions, args.seconds))
        ours, *others = small_request_ms([Client(port) for port in ports], questions)
        print(f"with only the idle connections, a small request takes {ours:.3f} ms")
        for theirs in others:
            print(f"the baseline, with no other connection, takes {theirs:.3f} ms")
        if closed := idle.poll(0):
            raise RuntimeError(f"{len(closed)} idle connections were closed")


def batching(args: argparse.Namespace) -> None:
    model, sentences = export_encoder(args.models)
    questions = [Question.of(inputs, expected, 1e-2) for inputs, expected in sentences]
    ranges = [f"--dim={name}={':'.join(map(str, sizes))}" for name, sizes in SIZES.items()]
    engine = build(args, model, "--precision", "fp16", *ranges)
    rates = []
    for options in (["--max-batch", "1"], ["--pad", "length=64,128"]):
        with server(args, engine, *options) as (port, _):
            rates.append(load(port, questions, 4) / 4)
    print(
        f"requests a second: {rates[0]:.0f} one by one, {rates[1]:.0f} in batches, or {rates[1] / rates[0]:.1f} times"
    )


def main() -> None:
    measures = {"overhead": overhead, "soak": soak, "connections": connections, "batching": batching}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--temper", default="temper", help="the command to measure")
    parser.add_argument("--baseline", help="the command to compare it with")
    parser.add_argument("--seconds", type=float, default=60, help="of load beside the idle connections")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--reloads", type=int, default=30, help="during the soak")
    parser.add_argument("--models", type=Path, default=Path("build/models"), help="where BERT is exported to")
    with tempfile.TemporaryDirectory() as folder:
        args = parser.parse_args(namespace=argparse.Namespace(folder=Path(folder)))
        measures[args.measure](args)


if __name__ == "__main__":
    main()
