"""Times a token for each form of KV cache, beside ONNX Runtime with the states carried by hand, on one thread."""

import argparse
import statistics
import time

from cache_forms import FORMS, STATES, Peer
from onnx_text import normal

import temper

BATCH, TOKENS = 4, 20


def median_ms(run, steps):
    times = []
    for step in steps:
        start = time.perf_counter()
        run(step)
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def report(name, length, device):
    form = FORMS[name](length)
    engine = temper.build(form.model.SerializeToString(), states=STATES, device=device, threads=1, time_budget=0)
    past = length - TOKENS - 3
    states = {
        state: normal(*(size or (length if ".e" in state else past) for size in empty.shape))
        for state, empty in form.empty(BATCH).items()
    }
    context, peer = engine.create_context(), Peer(form.model, states)
    context.write_states(states)
    steps = [form.step(BATCH, earlier, 1) for earlier in range(past, length)]
    peer.expect(context, steps[:3], 1e-3)
    print(f"{name:24}{median_ms(context.run, steps[3:]):8.2f}{median_ms(peer.run, steps[3:]):14.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("forms", nargs="*", default=FORMS)
    parser.add_argument("--length", type=int, default=4096)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    print(f"{'ms a token':24}{'Temper':>8}{'ONNX Runtime':>14}")
    for each in arguments.forms:
        report(each, arguments.length, arguments.device)
