"""The back end launches a GPU's engine before Dynamo has checked its guards. Here a CPU's is made to do so too."""

import collections
import copy
from concurrent.futures import ThreadPoolExecutor

import pytest

torch = pytest.importorskip("torch")
nn = torch.nn


@pytest.fixture(autouse=True)
def runs(monkeypatch):
    """Counts the early runs that were launched, and those that were dropped."""
    from temper.torch import _compiled, _variant

    counts, take = collections.Counter(), _variant.Variant._take_early_results

    class CountedRun(_variant.EarlyRun):
        def withdraw(self):
            self.launched = super().withdraw()
            return self.launched

    def counted_take(self, arguments):
        results = take(self, arguments)
        if self.early_run.launched:
            counts.update(["launched", "dropped"] if results is None else ["launched"])
        return results

    monkeypatch.setattr(_variant, "EarlyRun", CountedRun)
    monkeypatch.setattr(_variant.Variant, "_take_early_results", counted_take)
    for module in (_compiled, _variant):
        monkeypatch.setattr(module, "is_asynchronous", lambda device: True)
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield counts


def compiled(function, backend="temper", **options):
    return torch.compile(function, backend=backend, options={"time_budget": 0, "cache": False} | options)


def check(fast, function, *arguments):
    """The comparison waits for the run, so the next call finds the GPU idle."""
    torch.testing.assert_close(fast(*arguments), function(*arguments), rtol=1e-4, atol=1e-4)


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers, self.factor = nn.Sequential(nn.Linear(4, 4), nn.Tanh()), 2

    def forward(self, batch):
        return self.layers(batch["rows"][1]) * self.factor


def batch_on(device):
    return {"rows": (None, torch.randn(3, 4, device=device))}


@pytest.mark.parametrize("freeze", [None, True])
def test_each_instance_runs_early_on_the_inputs_and_weights_of_this_call(runs, device, freeze):
    first = Scaled().to(device)
    second = copy.deepcopy(first)
    second.layers[0].bias.add_(1)
    fast = {model: compiled(model, freeze_weights=freeze) for model in (first, second)}
    for model in (first, second) * 4:
        check(fast[model], model, batch_on(device))
    assert runs == {"launched": 6}
    first.layers[0].weight.data.neg_()
    for _ in range(2):
        check(fast[first], first, batch_on(device))


def test_a_run_whose_guards_fail_is_dropped_and_soon_no_longer_tried(runs, device):
    model, batch = Scaled().to(device), batch_on(device)
    fast = compiled(model)
    for step in range(60):
        model.factor = 2 + step // 2 % 2
        batch["rows"][1].add_(0.1)
        check(fast, model, batch)
    assert 0 < runs["dropped"] <= 4


@pytest.mark.parametrize("skips_guards", [False, True])
def test_a_run_that_was_left_over_is_not_taken_by_a_later_call(runs, device, skips_guards):
    def function(x, is_step):
        return x.add_(1) if is_step else x * 2

    fast, x = compiled(function), torch.ones(3, device=device)
    for is_step in (True, False, False, True):
        check(fast, function, x, is_step)
    with torch.compiler.set_stance(skip_guard_eval_unsafe=skips_guards):
        check(fast, function, x, False)
    assert runs == {"launched": 2, "dropped": 1}


@pytest.mark.parametrize("size", [8, 5 << 20])
def test_outputs_are_each_calls_own_and_follow_the_inference_mode(runs, device, size):
    """The larger ones are allocated by the guard."""
    fast, results = compiled(lambda x: x.expand(size) * 2), []
    for step in range(8):
        with torch.inference_mode(step == 7):
            results.append(fast(torch.tensor([1.0 * step], device=device)))
            assert results[-1][-1] == 2 * step
    assert [(y[0].item(), y.is_inference()) for y in results] == [(2 * step, step == 7) for step in range(8)]
    assert runs["launched"] >= 6


def test_runs_start_early_only_on_the_current_stream(runs, device):
    if device == "cpu":
        pytest.skip("needs --device cuda")
    model = Scaled().to(device)
    fast = compiled(model)
    for stream in (torch.cuda.current_stream(), torch.cuda.Stream(), torch.cuda.current_stream()):
        with torch.cuda.stream(stream):
            for _ in range(3):
                check(fast, model, batch_on(device))
    assert runs == {"launched": 6}


def test_a_back_end_that_wraps_ours_may_change_the_inputs_first(runs, device):
    import temper.torch

    def wrapping(module, inputs, **options):
        ours = temper.torch.backend(module, inputs, **options)
        return lambda x: ours(x.add_(1))

    fast, x = compiled(lambda x: x * 2, wrapping), torch.zeros(1, device=device)
    assert [fast(x).item() for _ in range(4)] == [2, 4, 6, 8]


def test_arguments_of_other_kinds_are_left_to_dynamo(device):
    def function(inputs):
        return inputs["x"] * 2

    fast, x = compiled(function), torch.randn(3, device=device)
    for value in (x, x, x.to("meta"), x, 3, x, torch._neg_view(x), x, x.to_sparse(), x):
        check(fast, function, {"x": value})
    empty = collections.defaultdict(lambda: pytest.fail("the guard called the dict's factory"))
    from temper.torch._guards import _finder

    assert _finder("L['inputs']['x']", {}).find({"inputs": empty}) is None


def test_threads_get_their_own_results(device):
    model = Scaled().to(device)
    fast, batches = torch.no_grad(compiled(model)), [batch_on(device) for _ in range(200)]
    fast(batches[0])
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda batch: fast(batch).cpu(), batches))
    torch.testing.assert_close(results, [model(batch).cpu() for batch in batches], rtol=1e-4, atol=1e-4)


def test_only_the_faults_of_runs_that_were_asked_for_are_raised(runs, device):
    if device == "cpu":
        pytest.skip("needs --device cuda")
    import temper

    def look_up(table, ids, is_clamped):
        return table[ids.clamp(0, 3) if is_clamped else ids]

    fast, table = compiled(look_up), torch.randn(4, device=device)
    good, bad = (torch.tensor([1, index], device=device) for index in (2, 9))
    for ids, is_clamped in ((bad, True), (good, False), (good, False), (bad, True), *[(good, False)] * 12):
        check(fast, look_up, table, ids, is_clamped)
    assert runs["dropped"] > 0
    fast(table, bad, False)
    torch.cuda.synchronize()
    with pytest.raises(temper.Error, match="earlier run"):
        fast(table, good, False)
    check(fast, look_up, table, good, False)
