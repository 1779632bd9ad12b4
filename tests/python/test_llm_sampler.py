"""The sampler's graph by itself, against the logits processors of `transformers`."""

import numpy as np
import pytest

import temper
from temper.llm._sampling import Chooser, Sampling, sampler_inputs

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

VOCABULARY = 2500
DRAWS = 2000
LOGITS = np.random.default_rng(0).normal(0, 2, VOCABULARY).astype(np.float32)


@pytest.fixture(scope="module")
def choose(device):
    from temper.llm._sampler import choose_tokens

    class Sampler(torch.nn.Module):
        def forward(self, logits, settings, keys, ranks, edits):
            return choose_tokens(logits, settings, keys, ranks, edits)

    rows, ranks, edits = torch.export.dims("rows", "ranks", "edits")
    example = torch.zeros(3, VOCABULARY), torch.zeros(3, 4), torch.arange(3), torch.zeros(5), torch.zeros(7, 4)
    shapes = [{0: size} for size in (rows, rows, rows, ranks, edits)]
    options = {"dims": {"edits": (0, 1, 1 << 20)}, "device": device, "time_budget": 0}
    engine = temper.build(Sampler(), example_inputs=example, dynamic_shapes=shapes, **options)

    def run(samplings, logits=LOGITS, prompt=(0,), generated=()):
        rows = [(Chooser(each, prompt, VOCABULARY), [*prompt, *generated]) for each in samplings]
        logits = np.broadcast_to(logits, (len(rows), VOCABULARY)).copy()
        return engine.run({"logits": logits, **sampler_inputs(rows, VOCABULARY)})["output"]

    return run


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
