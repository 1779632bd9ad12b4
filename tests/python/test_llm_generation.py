"""Generating with one tiny Llama: batching, limits, settings, and the cache of engines."""

import gc
import itertools
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import temper
from temper.llm._pipeline import Pipeline

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")

import llm_models  # noqa: E402
from llm_models import finished, greedy_tokens, prompt_of  # noqa: E402

HELLO = [{"role": "user", "content": "Hello, café"}]


@pytest.fixture
def reference(request):
    return llm_models.llama(request)[0]


@pytest.fixture
def load(request, device):
    return lambda **options: temper.llm.load(llm_models.llama(request)[2], device=device, **options)


@pytest.fixture(params=["step by step", "a step ahead"])
def load_either(request, load):
    """A GPU runs a step ahead, and a CPU does not, but each can do both."""

    def load_either(**options):
        model = load(**options)
        model._scheduler._runs_ahead = request.param == "a step ahead"
        return model

    return load_either


def around_steps(patch, wrapper):
    """Calls `wrapper(run, tokens, sequences)` for each step of the engine."""
    run, start = temper.Context.run, Pipeline._start

    def run_wrapped(context, inputs, sequences):
        return wrapper(lambda: run(context, inputs, sequences=sequences), len(inputs["tokens"]), len(sequences))

    patch.setattr(temper.Context, "run", run_wrapped)
    patch.setattr(Pipeline, "_start", lambda self: wrapper(lambda: start(self), len(self._rows), len(self._rows)))


def blocks_in_use(model):
    usage = model._scheduler._context.kv_cache
    return usage.blocks - usage.free_blocks


def test_chat_answers_as_transformers_does(load, reference):
    tokenizer = llm_models.tokenizer()
    prompt = tokenizer.apply_chat_template(HELLO, add_generation_prompt=True)["input_ids"]
    expected = greedy_tokens(reference, prompt, 40, eos_token_id=1)
    generation = load().chat(HELLO, max_tokens=40, temperature=0)
    assert "".join(generation) == generation.text == tokenizer.decode(expected, skip_special_tokens=True)
    assert (generation.prompt_tokens, generation.tokens) == (prompt, expected)


def test_the_repetition_penalty_is_that_of_transformers(load_either, reference):
    prompt = prompt_of(20)
    expected = greedy_tokens(reference, prompt, 60, repetition_penalty=1.5)
    assert (
        finished(load_either().generate(prompt, max_tokens=60, stop_tokens=[], repetition_penalty=1.5)).tokens
        == expected
    )
    assert expected != greedy_tokens(reference, prompt, 60)


def test_an_answer_ends_at_a_stop_token_a_stop_string_or_a_limit(load_either):
    model, prompt = load_either(), prompt_of(5)
    whole = finished(model.generate(prompt, stop_tokens=[]))
    assert (whole.finish_reason, len(whole.tokens)) == ("length", 512 - 5)

    last = whole.tokens.index(whole.tokens[20])
    stopped = finished(model.generate(prompt, stop_tokens=[whole.tokens[last]]))
    assert (stopped.finish_reason, stopped.tokens) == ("stop", whole.tokens[: last + 1])

    stop = whole.text[30:34]
    stopped = finished(model.generate(prompt, stop=stop, stop_tokens=[]))
    assert (stopped.finish_reason, stopped.text) == ("stop", whole.text.partition(stop)[0])
    assert blocks_in_use(model) == 0


REQUESTS = [
    (prompt_of(length, seed), {"max_tokens": 70, "stop_tokens": [], "seed": seed, **settings})
    for seed, (length, settings) in enumerate(
        [
            (3, {}),
            (300, {"temperature": 1}),
            (31, {"top_k": 100, "presence_penalty": 1}),
            (64, {"top_p": 0.5}),
            (270, {"top_k": 4, "repetition_penalty": 1.2}),
            (1, {"temperature": 2, "min_p": 0.1}),
        ]
    )
]


@pytest.mark.parametrize("limits", [{}, {"max_batch": 2}, {"cache_tokens": 384}], ids=str)
def test_tokens_do_not_depend_on_neighbours_or_on_waiting(load_either, limits):
    model = load_either(**limits)
    alone = [finished(model.generate(prompt, **settings)).tokens for prompt, settings in REQUESTS]
    # The last is read first, so it must wait for the others, which nobody reads meanwhile.
    together = [model.generate(prompt, **settings) for prompt, settings in REQUESTS]
    assert [finished(each).tokens for each in reversed(together)][::-1] == alone
    with ThreadPoolExecutor(len(REQUESTS)) as pool:
        assert list(pool.map(lambda each: finished(model.generate(each[0], **each[1])).tokens, REQUESTS)) == alone
    assert blocks_in_use(model) == 0


def test_running_ahead_changes_no_token_even_if_steps_fail(load, monkeypatch):
    def tokens(runs_ahead):
        model = load()
        model._scheduler._runs_ahead = runs_ahead
        requests = [*REQUESTS, ([7], {"max_tokens": 50, "frequency_penalty": 0.7, "logit_bias": {9: 3}})]
        generations = [model.generate(prompt, **settings) for prompt, settings in requests]
        return [finished(each).tokens for each in generations]

    expected, collect, calls = tokens(False), Pipeline.collect, itertools.count()

    def collect_or_fail(pipeline):
        if next(calls) % 7 == 6:
            raise temper.Error("a fault of either step")
        return collect(pipeline)

    monkeypatch.setattr(Pipeline, "collect", collect_or_fail)
    assert tokens(True) == expected
    assert next(calls) > 50


def test_the_youngest_gives_way_when_the_cache_fills(load_either, reference):
    model = load_either(cache_tokens=128)
    generations = [model.generate(prompt_of(5, seed), max_tokens=100, stop_tokens=[]) for seed in range(2)]
    loads = []
    while model.step():
        loads.append((model.load.running, model.load.waiting))
    assert loads.index((2, 0)) < loads.index((1, 1))
    assert [finished(each).tokens for each in generations] == [
        greedy_tokens(reference, prompt_of(5, seed), 100) for seed in range(2)
    ]


def test_samples_differ_unless_they_have_one_seed(load):
    model = load()
    answers = [
        finished(model.chat(HELLO, max_tokens=20, temperature=2, seed=seed)).text for seed in (1, 1, 2, None, None)
    ]
    assert answers[0] == answers[1]
    assert len(set(answers)) == 4


def test_an_abandoned_generation_frees_its_blocks(load_either):
    model = load_either()
    for _ in model.generate(prompt_of(40), stop_tokens=[]):
        assert blocks_in_use(model) == 2
        break
    assert blocks_in_use(model) == 0
    with model.generate(prompt_of(40), stop_tokens=[]) as generation:
        next(generation)
    assert (blocks_in_use(model), list(generation), generation.finish_reason) == (0, [], None)


def test_a_generation_may_be_collected_during_a_step(load_either, monkeypatch):
    model = load_either()
    cycle = [model.generate([5], stop_tokens=[])]
    cycle.append(cycle)
    around_steps(monkeypatch, lambda run, *_: (gc.collect(1), run())[1])
    del cycle
    finished(model.generate([5], max_tokens=2))
    gc.collect()
    assert blocks_in_use(model) == 0


def test_ctrl_c_ends_one_generation_and_spares_the_others(load_either, reference, monkeypatch):
    model = load_either()
    spared, stopped = (model.generate(prompt_of(9, seed), max_tokens=30, stop_tokens=[]) for seed in range(2))
    next(stopped)

    def run_and_interrupt(run, *_):
        run()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        around_steps(patch, run_and_interrupt)
        finished(stopped)
    assert model.load.running == 1
    assert finished(spared).tokens == greedy_tokens(reference, prompt_of(9), 30)


def test_sequences_take_turns_if_memory_runs_out(load_either, reference, monkeypatch):
    model = load_either()

    def run_one(run, tokens, sequences):
        if sequences > 1 or tokens > 20:
            raise temper.Error("no memory", "out_of_memory")
        return run()

    around_steps(monkeypatch, run_one)
    small, large, last = (model.generate(prompt_of(count), max_tokens=8, stop_tokens=[]) for count in (4, 30, 4))
    assert finished(last).tokens == finished(small).tokens == greedy_tokens(reference, prompt_of(4), 8)
    with pytest.raises(temper.Error, match="no memory"):
        finished(large)


@pytest.mark.parametrize(
    ("limits", "prompt", "settings", "message"),
    [
        ({}, [5] * 512, {}, "512 tokens and the answer needs one, but the model's length is at most 512"),
        ({}, [5] * 500, {"max_tokens": 13}, "500 tokens and max_tokens is 13"),
        ({"cache_tokens": 64}, [5] * 70, {}, "the KV cache holds at most 64"),
        ({}, "x" * 100_000, {}, "100000 characters"),
        ({}, "", {}, "no tokens"),
        ({}, "\ud800", {}, "not valid Unicode"),
        ({}, [333], {}, "tokens are 0 to 332"),
        ({}, "x", {"temperature": float("nan")}, "temperature is nan"),
        ({}, "x", {"top_k": 1.5}, "top_k is 1.5, but must be an integer"),
        ({}, "x", {"max_tokens": 0}, "max_tokens is 0"),
        ({}, "x", {"stop": ""}, "stop must be"),
        ({}, "x", {"beams": 2}, "beams is not a setting"),
    ],
    ids=lambda value: str(value).encode(errors="replace").decode()[:20],
)
def test_a_bad_request_is_refused_at_once(load, limits, prompt, settings, message):
    with pytest.raises(temper.Error, match=message):
        load(**limits).generate(prompt, **settings)


def test_an_ordinary_engine_is_not_a_language_model(digits, tmp_path):
    temper.build(digits, time_budget=0).save(tmp_path / "digits.temper")
    with pytest.raises(temper.Error, match="not a language model"):
        temper.llm.load(tmp_path / "digits.temper")


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json"])
def test_saving_never_replaces_a_file_of_the_model(load, request, name):
    with pytest.raises(temper.Error, match="not written over"):
        load().save(llm_models.llama(request)[1] / name)


def test_the_cache_goes_by_content_and_options(request, tmp_path, device):
    folder = shutil.copytree(llm_models.llama(request)[1], tmp_path / "tiny", copy_function=shutil.copyfile)

    def is_cached(**options):
        def interrupt(*_):
            raise KeyboardInterrupt

        try:
            llm_models.build(folder, device=device, progress=interrupt, **options)
        except KeyboardInterrupt:
            return False
        return True

    assert is_cached(max_batch=3)
    assert not is_cached(quantize_weights="int8")
    assert not is_cached(max_length=100)
    assert not is_cached(cache=False)
    weights = folder / "model.safetensors"
    status, content = weights.stat(), weights.read_bytes()
    weights.write_bytes(content[:-4] + bytes(4))
    os.utime(weights, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert not is_cached()


def test_defaults_come_from_the_generation_config_and_weights_can_be_rounded(tmp_path, device):
    folder = llm_models.save(llm_models.random_model("mixtral", num_hidden_layers=1).bfloat16(), tmp_path)
    config = {"do_sample": True, "temperature": 3.0, "top_k": 2, "eos_token_id": list(range(300, 333))}
    (folder / "generation_config.json").write_text(json.dumps(config))
    model = llm_models.build(folder, device=device, precision="bf16", quantize_weights="int4", max_length=200)
    assert "dequantize_weights" in model.engine.portable_graph_text()
    if device == "cpu":  # A GPU pads rows this short to 64 weights.
        assert model.engine.memory.weight_bytes < (folder / "model.safetensors").stat().st_size * 0.6

    default = finished(model.generate([5, 6], seed=1))
    assert (default.finish_reason, default.tokens[-1] >= 300) == ("stop", True)
    answers = [
        finished(model.generate([5, 6], seed=1, max_tokens=30, stop_tokens=[], **settings)).tokens
        for settings in ({}, {"temperature": 3, "top_k": 2}, {"top_k": 0}, {"temperature": 0})
    ]
    assert answers[0] == answers[1] not in answers[2:]


@pytest.mark.parametrize(("form", "most_error"), [("int4", 0.09), ("int8", 0.006), ("fp8", 0.03)])
def test_rounded_experts_are_near_their_weights(form, most_error):
    from temper.llm._experts import RoundedExperts

    weights, chosen = torch.randn(3, 20, 96, generator=torch.Generator().manual_seed(0)), torch.tensor([2, 0, 2])
    weights[0, 0] = 0
    assert (RoundedExperts(weights, form)[chosen] - weights[chosen]).norm() / weights[chosen].norm() < most_error
