"""Serve the digit classifier with Ray Serve, on a Ray that this script starts, and ask it once each way."""

import json
import socket
import urllib.request
from pathlib import Path

import numpy as np
import ray
from PIL import Image
from ray import serve

import temper
import temper.ray

DIGITS = Path(__file__).parents[1] / "digits"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def main() -> None:
    ray.init(address="local", num_cpus=2, include_dashboard=False)
    port = free_port()
    serve.start(http_options={"host": "127.0.0.1", "port": port})
    engine = temper.ray.share(temper.build(DIGITS / "digits.onnx", device="cpu"))
    handle = serve.run(temper.ray.deployment(engine))

    image = np.asarray(Image.open(DIGITS / "seven.png").convert("L").resize((8, 8)), np.float32)[None, None] / 255
    print("by handle:", handle.run.remote({"image": image}).result()["probabilities"].argmax())
    with urllib.request.urlopen(
        f"http://127.0.0.1:{port}/", json.dumps({"image": image.tolist()}).encode()
    ) as response:
        print("by HTTP:", np.argmax(json.load(response)["probabilities"]))
    serve.shutdown()


if __name__ == "__main__":
    main()
