"""Makes a dynamically quantised network comparable between runtimes.

Two correct runtimes differ in the last bit of a float. Now and then that decides which way a value rounds to 8 bits,
and the difference then grows with each layer. So each `DynamicQuantizeLinear` of ours gets the peer's operand, and the
operand that it would have had is compared with that. Every node is still run and checked.
"""

import onnx
from onnx import TensorProto, helper


class SharedRoundings:
    """Writes a model for the peer and one for us. In both, the operands are outputs after the network's own."""

    def __init__(self, path, folder):
        self.peers, self.ours = (folder / f"shared-roundings-{whose}.onnx" for whose in ("peer", "temper"))
        model = onnx.load(path)
        graph = model.graph
        quantisers = [node for node in graph.node if node.op_type == "DynamicQuantizeLinear"]
        self._operands = list(dict.fromkeys(node.input[0] for node in quantisers))
        graph.output.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in self._operands)
        onnx.save(model, self.peers)
        for node in quantisers:
            node.input[0] += "/shared"
        for name in self._operands:
            graph.input.append(helper.make_tensor_value_info(f"{name}/flat", TensorProto.FLOAT, [None]))
            graph.node.append(helper.make_node("Shape", [name], [f"{name}/shape"]))
            graph.node.append(helper.make_node("Reshape", [f"{name}/flat", f"{name}/shape"], [f"{name}/shared"]))
        onnx.save(model, self.ours)

    def inputs(self, peer_outputs):
        """Those that our model has beyond the network's own."""
        operands = peer_outputs[-len(self._operands) :]
        return {f"{name}/flat": operand.ravel() for name, operand in zip(self._operands, operands, strict=True)}
