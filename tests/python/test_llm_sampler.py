"""The sampler by itself, against the logits processors of `transformers`."""

import ml_dtypes
import numpy as np
import pytest

import temper
from temper.llm._sampling import Chooser, Sampling, sampler_inputs

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

VOCABULARY = 2500
DRAWS = 2000
LOGITS = np.random.default_rng(0).normal(0, 2, VOCABULARY).astype(np.float32)


def sampler(device, dtype="float32", vocabulary=VOCABULARY):
    network = temper.Network()
    ports = {
        "logits": (dtype, ["rows", vocabulary]),
        "settings": ("float32", ["rows", 7]),
        "keys": ("int64", ["rows"]),
        "last": ("int64", ["rows"]),
        "edits": ("float32", ["edits", 4]),
    }
    inputs = [network.input(name, *form) for name, form in ports.items()]
    network.mark_output(network.add("temper::ChooseTokens", *inputs, name="tokens"))
    return temper.build(network, dims={"edits": (0, 1, 1 << 20)}, device=device, time_budget=0)


def inputs_for(samplings, logits, prompt=(0,), generated=()):
    vocabulary, tokens = logits.shape[-1], [*prompt, *generated]
    return {
        "logits": np.broadcast_to(logits, (len(samplings), vocabulary)).copy(),
        "last": np.full(len(samplings), tokens[-1], np.int64),
        **sampler_inputs([(Chooser(each, prompt, vocabulary), tokens) for each in samplings]),
    }


@pytest.fixture(scope="module")
def choose(device):
    engine = sampler(device)
    return lambda samplings, logits=LOGITS, **tokens: engine.run(inputs_for(samplings, logits, **tokens))["tokens"]


def probabilities(temperature=1.0, top_k=0, top_p=1.0, min_p=0.0):
    scores = transformers.TemperatureLogitsWarper(temperature)(None, torch.tensor(LOGITS)[None].double())
    scores = transformers.TopKLogitsWarper(top_k)(None, scores) if top_k else scores
    scores = transformers.TopPLogitsWarper(top_p)(None, scores) if top_p < 1 else scores
    return transformers.MinPLogitsWarper(min_p)(None, scores).softmax(-1)[0].numpy()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"temperature": 0.5},
        {"top_k": 5},
        {"top_k": 300, "temperature": 3.0},
        {"top_k": 40, "top_p": 0.6},
        {"top_k": 1000, "top_p": 0.8, "min_p": 0.01},
        {"top_p": 0.3},
        {"top_p": 0.5, "temperature": 4.0},
        {"top_p": 0.0},
        {"min_p": 0.1},
        {"top_p": 0.9, "min_p": 0.05},
        {"top_p": 0.2, "min_p": 0.05},
    ],
    ids=str,
)
def test_tokens_have_the_distribution_of_transformers(choose, settings):
    expected = probabilities(**settings)
    counts = np.bincount(choose([Sampling(**settings, seed=seed) for seed in range(DRAWS)]), minlength=VOCABULARY)
    assert not counts[expected == 0].any()
    assert counts[expected * DRAWS > 15].all()
    # Kolmogorov and Smirnov's bound at a level of 1e-4, in the order of the tokens and in that of their likelihood.
    for order in (np.arange(VOCABULARY), np.argsort(expected)):
        assert abs(np.cumsum((counts / DRAWS - expected)[order])).max() < 2.23 / DRAWS**0.5


def test_a_row_is_not_affected_by_its_neighbours(choose):
    settings = [{}, {"top_k": 3}, {"top_k": 1000}, {"top_p": 0.1}, {"temperature": 0}, {"logit_bias": {7: 6}}]
    samplings = [Sampling(**each, seed=seed) for seed in range(8) for each in settings]
    assert choose(samplings).tolist() == [choose([each])[0] for each in samplings]


def test_each_token_of_a_sequence_has_new_random_numbers(choose):
    assert len({choose([Sampling(temperature=9, seed=1)], generated=[0] * count)[0] for count in range(20)}) > 15


def test_greedy_takes_the_first_of_the_largest(choose):
    logits = np.tile(LOGITS, (3, 1))
    logits[0, [2499, 70, 64, 900]] = 20
    logits[1, :-1] = -np.inf
    samplings = [Sampling(temperature=0), Sampling(top_p=0.5), Sampling(temperature=1e-300)]
    assert choose(samplings, logits).tolist() == [64, 2499, LOGITS.argmax()]


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_logits_that_are_not_finite_give_no_token(choose, value):
    logits = np.tile(LOGITS, (4, 1))
    logits[:3, 1234] = value
    samplings = [Sampling(temperature=0), Sampling(top_k=4), Sampling(top_p=0.5), Sampling(temperature=0)]
    assert choose(samplings, logits).tolist() == [-1, -1, -1, LOGITS.argmax()]


def test_penalties_follow_openai(choose):
    logits = np.zeros(VOCABULARY, np.float32)
    logits[[10, 20, 30]] = 5, 4, 2.5

    def best(**settings):
        return choose([Sampling(temperature=0, **settings)], logits, prompt=[30, 30], generated=[10, 10, 20])[0]

    assert best(presence_penalty=2) == 10
    assert best(frequency_penalty=1.2) == 20
    assert best(frequency_penalty=1.2, presence_penalty=0.5) == 30
    assert best(frequency_penalty=1.2, logit_bias={10: 0.3}) == 10
    assert best(logit_bias={99: 5.5}) == 99


def test_the_last_token_counts_only_if_it_was_generated(choose):
    logits = np.zeros(VOCABULARY, np.float32)
    logits[[10, 20]] = 5, 4
    presence, repetition = Sampling(temperature=0, presence_penalty=2), Sampling(temperature=0, repetition_penalty=2)
    assert choose([presence, repetition], logits, prompt=[10]).tolist() == [10, 20]
    assert choose([presence, repetition], logits, prompt=[3], generated=[10]).tolist() == [20, 20]


def test_equal_logits_are_ranked_by_token(choose):
    logits = np.zeros(VOCABULARY, np.float32)
    logits[:1000] = -np.inf
    for k, top_p, kept in ((3, 1, 3), (200, 1, 200), (400, 0.05, 20), (2000, 0.01, 15)):
        drawn = choose([Sampling(top_k=k, top_p=top_p - 1e-5, seed=seed) for seed in range(200)], logits) - 1000
        assert drawn.min() >= 0
        assert 0.9 * kept - 1 < drawn.max() < kept


@pytest.mark.parametrize(("dtype", "vocabulary"), [("float16", 40008), (ml_dtypes.bfloat16, 1001), ("float32", 1)])
def test_tokens_are_those_of_the_reference(device, dtype, vocabulary):
    settings = [
        {"temperature": 0, "repetition_penalty": 3},
        {"top_k": 50, "top_p": 0.9, "frequency_penalty": 1},
        {"top_k": 250},
        {"top_k": 600, "top_p": 0.7},
        {"top_k": 1200},
        {"top_k": 5000, "top_p": 0.9},
        {"top_p": 0.2, "logit_bias": {0: 4}},
        {"min_p": 0.2},
    ]
    samplings = [Sampling(**each, seed=seed) for seed in range(2) for each in settings]
    logits = np.random.default_rng(1).normal(0, 2, (len(samplings), vocabulary)).astype(dtype)
    likeliest = logits.astype(np.float32).argmax(1).tolist()
    engine = sampler(device, dtype, vocabulary)
    given = inputs_for(samplings, logits, likeliest[:4], likeliest[4:])
    for edits in (given["edits"], given["edits"][:0]):
        assert temper.verify(engine, given | {"edits": edits}, tolerance=0).passed
