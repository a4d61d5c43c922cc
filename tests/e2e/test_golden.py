"""The two reference models, on every kernel path."""

from statistics import mean, median

import numpy as np
import pytest

from accuracy import SMOLLM2_CASES, TINY_K31_CASES, errors
from support.scoring import assert_exact, score


@pytest.mark.parametrize("name", TINY_K31_CASES)
def test_tiny_k31_exact(cairn, tiny_k31, tiny_k3, name, cpu):
    case = TINY_K31_CASES[name]
    assert_exact(cairn, tiny_k31 if case["indexer"] else tiny_k3, case["ids"], case, cpu=cpu)


@pytest.mark.parametrize("name", SMOLLM2_CASES)
def test_smollm2_exact(cairn, smollm2, name, cpu):
    case = SMOLLM2_CASES[name]
    assert_exact(cairn, smollm2, case["ids"], case, cpu=cpu)


# The limits below are 1.25 times llama.cpp's errors on the same text.


def test_tiny_k31_default_precision(cairn, tiny_k31, cpu):
    """By the median, since narrow arithmetic flips a few of a random model's choices of expert."""
    assert median(errors([TINY_K31_CASES["long"]], lambda ids: score(cairn, tiny_k31, ids, cpu=cpu))) <= 0.30


@pytest.mark.parametrize(("quantize", "limit"), [("none", 0.0125), ("q8", 0.125)])
def test_smollm2_default_precision(cairn, smollm2, quantize, limit, cpu):
    found = errors(
        [*SMOLLM2_CASES.values()], lambda ids: score(cairn, smollm2, ids, "--quantize", quantize, cpu=cpu)
    )
    assert mean(found) <= limit


def test_perplexity_follows_from_the_log_probabilities(cairn, tiny_k31):
    case = TINY_K31_CASES["short"]
    answer = score(cairn, tiny_k31, case["ids"], "--precision", "exact")
    assert answer["perplexity"] == pytest.approx(np.exp(-mean(case["prompt_logprobs"])), rel=1e-3)
