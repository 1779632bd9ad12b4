"""What PyTorch's TorchScript exporter makes of operations that ONNX lacks: loops, sequences and shape arithmetic."""

import inspect
import io

import onnx
import pytest
from onnx_cases import assert_matches

from temper import onnx_backend

torch = pytest.importorskip("torch")
F = torch.nn.functional
pytestmark = pytest.mark.filterwarnings("ignore")


def collect_rows(x):
    rows = []
    state = torch.zeros_like(x[0])
    for i in range(x.size(0)):
        state = torch.tanh(state + x[i])
        rows.append(state)
    return torch.stack(rows, 1)


def halve_until_small(x):
    while bool(x.abs().sum() > 1):
        x = x / 2 if bool(x.sum() > 0) else -x / 3
    return x


def chunks(x):
    return torch.cat([part.softmax(1) for part in x.split(2, 1)], 1)


def fill_in_place(x):
    y = x.clone()
    for i in range(1, x.size(1)):
        y[:, i] = y[:, i - 1] * 0.5 + x[:, i]
    return y


def assign(x):
    y = x.clone()
    y[1:, ::2] = x[:-1, ::2]
    y[y < -0.5] = 3
    return y


def packed_lstm(x):
    lengths = (x[:, :, 0] > -1).sum(1).clamp(min=1)
    packed = torch.nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
    return LSTM(packed)[1][0]


torch.manual_seed(0)
LSTM = torch.nn.LSTM(4, 3, num_layers=2, bidirectional=True).requires_grad_(False).eval()
TABLE = torch.randn(4, 5)

SCRIPTED = [collect_rows, halve_until_small, chunks, fill_in_place]
TRACED = {
    "assign": assign,
    "packed_lstm": packed_lstm,
    "squeeze": lambda x: x.mean(1, keepdim=True)[:, : x.size(0)].squeeze(1) @ TABLE,
    "embedding_bag": lambda x: F.embedding_bag(x.argmax(2).flatten(), TABLE, torch.arange(x.size(0)) * 2),
    "repeat_interleave": lambda x: x.repeat_interleave((x[0, :, 0] > 0).long() + 1, dim=1),
    "expand_by_data": lambda x: x[:, :1].expand(-1, (x > 0).sum() + 1, 4) @ TABLE,
    "diagonal": lambda x: x.diagonal(1, 0, 1),
    "roll": lambda x: x.roll((1, -2), (0, 1)),
    "masked_select": lambda x: x[x > 0],
    "masked_scatter": lambda x: x.masked_scatter(x > 0, -x),
    "index": lambda x: x[x[:, 0, :2].argmax(0), :, torch.tensor([1, 2])],
    "unfold": lambda x: F.unfold(x[None], (2, 3), padding=1),
    "pad_to_multiple": lambda x: F.pad(x, (0, 0, 0, (4 - x.size(1) % 4) % 4)).view(x.size(0), -1, 16),
    "circular": lambda x: F.pad(x[None], (1, 2, 2, 1), mode="circular"),
    "interpolate": lambda x: F.interpolate(x[None], scale_factor=1.5, mode="bicubic", recompute_scale_factor=True),
    "variance": lambda x: x.var((0, 1)) + x.logsumexp(1) + x.norm(dim=1),
    "sort": lambda x: x.sort(1, descending=True)[0].cumsum(1).flip(0),
    "positions": lambda x: x + torch.linspace(0, 1, x.size(1))[:, None] + torch.arange(0, x.size(1), 1.0)[:, None],
    "group_norm": lambda x: F.group_norm(x.transpose(1, 2), 2),
}
CASES = TRACED | {function.__name__: function for function in SCRIPTED}


def scripted(function):
    return getattr(torch.jit.CompilationUnit(inspect.getsource(function)), function.__name__)


class Traced(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.lstm = function, LSTM

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize("name", CASES)
def test_exported_function(device, name):
    torch.manual_seed(1)
    function = CASES[name]
    file = io.BytesIO()
    module = scripted(function) if function in SCRIPTED else Traced(function)
    names = {"input_names": ["x"], "dynamic_axes": {"x": {0: "n", 1: "m"}}}
    torch.onnx.export(module, (torch.randn(3, 5, 4),), file, opset_version=17, dynamo=False, **names)
    prepared = onnx_backend.prepare(onnx.load_from_string(file.getvalue()), device, time_budget=0)
    for x in (torch.randn(3, 5, 4), torch.randn(2, 12, 4)):
        assert_matches(prepared.run(x.numpy())[0], function(x).numpy(), rtol=1e-4, atol=1e-5)
