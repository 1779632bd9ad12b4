"""Writes UFF files as NVIDIA's converter does."""

import numpy as np
from legacy import wire

SPATIAL = [2, 2**31 - 1]
LAYOUTS = {
    "N+C": [0, *SPATIAL, 1],
    "NC+": [0, 1, *SPATIAL],
    "+CK": [*SPATIAL, 1, 0],
    "+KC": [*SPATIAL, 0, 1],
    "NC": [0, 1],
    "KC": [0, 1],
}
DTYPES = {np.dtype("float32"): 0x20020, np.dtype("int32"): 0x10020}


def data(value):
    if isinstance(value, np.dtype):
        return wire((101, DTYPES[value]))
    if isinstance(value, list):
        return wire((4 if any(isinstance(each, float) for each in value) else 8, wire((1, value))))
    return value if isinstance(value, bytes) else wire(({str: 1, float: 3, bool: 5, int: 7}[type(value)], value))


def entries(mapping):
    return [wire((1, key), (2, data(value))) for key, value in mapping.items()]


class Uff:
    def __init__(self):
        self.nodes = []
        self.referenced = {}

    def refer(self, key, encoded):
        self.referenced[key] = encoded
        return wire((100, key))

    def add(self, operation, *inputs, name=None, orders=(), **fields):
        name = name or f"{operation}_{len(self.nodes)}"
        if orders:
            layouts = [wire((1, wire((1, -1), (2, wire((1, LAYOUTS[order])))))) for order in orders]
            fields["inputs_orders"] = self.refer("orders_" + "_".join(orders), wire((104, wire((1, layouts)))))
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.nodes.append(wire((1, name), (2, names), (3, operation), (4, entries(fields))))
        return name

    def constant(self, value):
        value = value if isinstance(value, np.ndarray) else np.int32(value)
        values = self.refer(f"weights_{len(self.nodes)}", wire((9, value.tobytes())))
        return self.add("Const", values=values, dtype=value.dtype, shape=list(value.shape))

    def input(self, name, shape):
        return self.add("Input", name=name, shape=list(shape), dtype=np.dtype("float32"))

    def plugin(self, operation, *inputs, name=None, **fields):
        suffixes = {int: "int", float: "float", list: "ilist"}
        suffixed = {f"{key}_u_{suffixes[type(value)]}": value for key, value in fields.items()}
        return self.add("_" + operation, *inputs, name=name, dtype=np.dtype("float32"), **suffixed)

    def finish(self, *outputs):
        self.add("MarkOutput", *outputs)
        return wire((1, 1), (2, 1), (4, wire((1, "main"), (2, self.nodes[::-1]))), (5, entries(self.referenced)))
