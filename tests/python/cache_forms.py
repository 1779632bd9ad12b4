"""One attention layer with its KV cache in each form that exporters write, and the inputs of its steps.

Each model's first output is its result, and its states are "past.*" and "present.*".
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx
import pytest
from onnx_cases import assert_matches
from onnx_text import normal, parse, peer_session

HEADS, SIZE = 2, 32
WIDTH = HEADS * SIZE
STATES = {"present.*": "past.*"}
ROWS = f"float[b,n,{WIDTH}] q, float[b,n,{WIDTH}] k, float[b,n,{WIDTH}] v"
SPLIT = " ".join(f"{x}0 = Reshape ({x}, Heads)  {x}1 = Transpose <perm = [0, 2, 1, 3]> ({x}0)" for x in "qkv")
CONSTANTS = {"Heads": np.int64([0, 0, HEADS, SIZE]), "Whole": np.int64([0, 0, WIDTH]), "One": np.int64([1])}


@dataclass
class Form:
    model: onnx.ModelProto
    others: Callable
    """From the batch, and the numbers of earlier and of new tokens, to the inputs besides q, k and v."""
    empty: Callable
    """From the batch to the first states."""
    takes_prompts: bool = True

    def step(self, batch, past, count):
        return {x: normal(batch, count, WIDTH) for x in "qkv"} | self.others(batch, past, count)

    def steps(self, batch, counts):
        counts = counts if self.takes_prompts else [1] * len(counts)
        return [self.step(batch, past, count) for past, count in zip(np.cumsum([0, *counts]), counts, strict=False)]


class Peer:
    """ONNX Runtime, with the states carried by hand. As in Optimum, an empty present leaves its past alone."""

    def __init__(self, model, states):
        if any(node.op_type == "DecoderMaskedMultiHeadAttention" for node in model.graph.node):
            pytest.importorskip("onnxruntime", minversion="1.32")  # 1.30 loses this operator's cache.
        self.session, self.states = peer_session(model), states

    def run(self, step):
        y, *presents = self.session.run(None, step | self.states)
        self.states = {
            name: new if new.size else old for (name, old), new in zip(self.states.items(), presents, strict=True)
        }
        return y

    def expect(self, context, steps, tolerance=1e-4):
        for step in steps:
            assert_matches(context.run(step)["y"], self.run(step), rtol=tolerance, atol=tolerance)

    def expect_states(self, context, tolerance=1e-4):
        states = context.read_states()
        assert states.keys() == self.states.keys()
        for name, state in states.items():
            assert_matches(state, self.states[name], rtol=tolerance, atol=tolerance)


def attend(query, keys, values, result, mask=None):
    masking = f"Add ({result}2, {mask})" if mask else f"Identity ({result}2)"
    return f"""{result}1 = Transpose <perm = [0, 1, 3, 2]> ({keys})  {result}2 = MatMul ({query}, {result}1)
        {result}3 = {masking}  {result}4 = Softmax <axis = -1> ({result}3)  {result}5 = MatMul ({result}4, {values})
        {result}6 = Transpose <perm = [0, 2, 1, 3]> ({result}5)  {result} = Reshape ({result}6, Whole)"""


def ports(prefix, length, names="kv"):
    return ", ".join(f'float[b,{HEADS},{length},{SIZE}] "{prefix}.{name}"' for name in names)


def decoder(inputs, length, body, opset=20, **weights):
    inputs = ", ".join([ROWS, *inputs, ports("past", length)])
    source = f"g ({inputs}) => (float[b,n,{WIDTH}] y, {ports('present', '?')}) {{ {body} }}"
    return parse(source, opset, **CONSTANTS, **weights)


def zeros(length, names="kv"):
    return lambda batch: {f"past.{name}": np.zeros((batch, HEADS, length, SIZE), np.float32) for name in names}


def concatenated(_):
    writes = " ".join(f'"present.{x}" = Concat <axis = 2> ("past.{x}", {x}1)' for x in "kv")
    body = SPLIT + writes + attend("q1", '"present.k"', '"present.v"', "y")
    return Form(decoder([], "past", body), lambda *_: {}, zeros(0))


def static(capacity, write, places, opset=20):
    """`write` makes "present.X" from "past.X" and X1. `places` gives the input `at` from the new tokens' positions."""

    def others(batch, past, count):
        positions = np.arange(past, past + count)
        mask = np.where(np.arange(capacity) <= positions[:, None], 0, -np.inf).astype(np.float32)
        return {"at": places(batch, positions), "mask": mask}

    sizes = ",".join("?" * places(1, np.arange(1)).ndim)
    body = " ".join([SPLIT, *(write.replace("X", x) for x in "kv")])
    body += attend("q1", '"present.k"', '"present.v"', "y", "mask")
    inputs = [f"int64[{sizes}] at", f"float[n,{capacity}] mask"]
    return Form(decoder(inputs, capacity, body, opset), others, zeros(capacity))


def index_copy(capacity):
    write = """X2 = Transpose <perm = [2, 0, 1, 3]> ("past.X")  X3 = Transpose <perm = [2, 0, 1, 3]> (X1)
        X4 = Unsqueeze (at, One)  X5 = ScatterND (X2, X4, X3)  "present.X" = Transpose <perm = [1, 2, 0, 3]> (X5)"""
    return static(capacity, write, lambda _, positions: positions)


def scatter_elements(capacity):
    write = 'X2 = Shape (X1)  X3 = Expand (at, X2)  "present.X" = ScatterElements <axis = 2> ("past.X", X3, X1)'
    return static(capacity, write, lambda _, positions: positions[:, None])


def tensor_scatter(capacity):
    write = '"present.X" = TensorScatter ("past.X", X1, at)'
    return static(capacity, write, lambda batch, positions: np.full(batch, positions[0]), opset=24)


def grouped(length, from_mask):
    """The total length is that of a mask, as ONNX Runtime's model builder has it, or else an input."""

    def others(batch, past, count):
        total = {"mask": np.ones((batch, past + count), np.int64)} if from_mask else {"all": np.int32([past + count])}
        return {"last": np.full(batch, past + count - 1, np.int32)} | total

    body = "length = Shape <start = 1> (mask)  all = Cast <to = 6> (length)" if from_mask else ""
    body += f"""y, "present.k", "present.v" = com.microsoft.GroupQueryAttention
        <num_heads = {HEADS}, kv_num_heads = {HEADS}> (q, k, v, "past.k", "past.v", last, all)"""
    inputs = ["int32[b] last", "int64[b,total] mask" if from_mask else "int32[1] all"]
    return Form(decoder(inputs, length, body), others, zeros(0 if length == "past" else length))


def decoder_masked(capacity):
    body = f"""y, "present.k", "present.v" = com.microsoft.DecoderMaskedMultiHeadAttention
        <num_heads = {HEADS}, past_present_share_buffer = 1> (q, k, v, , , "past.k", "past.v", used)"""
    model = decoder(["int32[1] used"], capacity, body)
    return Form(model, lambda _, past, __: {"used": np.int32([past])}, zeros(capacity), takes_prompts=False)


def packed(_):
    """ONNX Runtime's Attention has its keys and values in one tensor."""
    source = f"""g ({ROWS}, float[2,b,{HEADS},past,{SIZE}] "past.kv")
        => (float[b,n,{WIDTH}] y, float[2,b,{HEADS},?,{SIZE}] "present.kv") {{ x = Sum (q, k, v)
      y, "present.kv" = com.microsoft.Attention <num_heads = {HEADS}, unidirectional = 1> (x, W, B, , "past.kv") }}"""
    model = parse(source, W=normal(WIDTH, 3 * WIDTH) / 8, B=normal(3 * WIDTH))
    return Form(model, lambda *_: {}, lambda batch: {"past.kv": np.zeros((2, batch, HEADS, 0, SIZE), np.float32)})


def merged(frames, has_encoder=True):
    """As Optimum writes it: the later branch gives an empty tensor for each of the encoder's states."""
    names = ["k", "v", "ek", "ev"] if has_encoder else ["k", "v"]

    def branch(tag, caches):
        body = " ".join(f"{tag}{name} = {caches[name]}" for name in names)
        body += attend("q1", f"{tag}k", f"{tag}v", f"{tag}own")
        if has_encoder:
            cross = ('"past.ek"', '"past.ev"') if tag == "later" else (f"{tag}ek", f"{tag}ev")
            body += attend("q1", *cross, f"{tag}cross")
        body += f" {tag}y = Sum ({tag}own{f', {tag}cross' if has_encoder else ''})"
        outputs = ", ".join([f"float[b,n,{WIDTH}] {tag}y", *(f"float[?,?,?,?] {tag}{name}" for name in names)])
        return f"{tag} () => ({outputs}) {{ {body} }}"

    later = {x: f'Concat <axis = 2> ("past.{x}", {x}1)' for x in "kv"} | dict.fromkeys(["ek", "ev"], "Identity (Empty)")
    first = {"k": "Identity (k1)", "v": "Identity (v1)", "ek": "Tanh (audio)", "ev": "Sin (audio)"}
    inputs = [ROWS, f"float[b,{HEADS},frames,{SIZE}] audio", "bool[1] use_cache_branch", ports("past", "past")]
    inputs += [ports("past", "frames_out", names[2:])] if has_encoder else []
    model = parse(
        f"""g ({", ".join(inputs)}) => (float[b,n,{WIDTH}] y, {ports("present", "?", names)}) {{ {SPLIT}
          y, {", ".join(f'"present.{name}"' for name in names)} = If (use_cache_branch)
              <then_branch = {branch("later", later)}, else_branch = {branch("first", first)}> }}""",
        **CONSTANTS,
        Empty=np.zeros((0, HEADS, 1, SIZE), np.float32),
    )

    def others(batch, past, _):
        return {"audio": normal(batch, HEADS, frames, SIZE), "use_cache_branch": np.array([past > 0])}

    return Form(model, others, zeros(0, names))


FORMS = {
    "concatenated": concatenated,
    "packed": packed,
    "index_copy": index_copy,
    "scatter_elements": scatter_elements,
    "tensor_scatter": tensor_scatter,
    "grouped": lambda _: grouped("past", from_mask=True),
    "grouped_by_data": lambda _: grouped("past", from_mask=False),
    "grouped_static": lambda capacity: grouped(capacity, from_mask=True),
    "grouped_static_by_data": lambda capacity: grouped(capacity, from_mask=False),
    "decoder_masked": decoder_masked,
    "merged": lambda _: merged(1, has_encoder=False),
    "merged_with_encoder": merged,
}
"""Each takes the capacity of its cache, if that is fixed, or the length of the encoder's."""
