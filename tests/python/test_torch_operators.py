"""A seeded sample of PyTorch's `op_db`. `torch_operators.py` runs all of it."""

import random

import pytest

pytest.importorskip("torch")
pytest.importorskip("expecttest")

ENTRY_COUNT = 150


def test_a_sample_of_pytorchs_operators_agrees(device):
    from torch_operators import check, entries

    names = random.Random(0).sample(sorted(entries()), ENTRY_COUNT)
    outcomes = {name: check(name, count=1, device=device)[:2] for name in names}
    assert {name: reason for name, (verdict, reason) in outcomes.items() if verdict in ("wrong", "crashed")} == {}
    assert sum(verdict == "whole" for verdict, _ in outcomes.values()) >= 0.6 * ENTRY_COUNT
