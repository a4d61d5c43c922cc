"""Llama, Qwen3 and Kimi-Linear against the answers that record_transformers.py took from transformers."""

import itertools

import numpy as np
import pytest

from accuracy import DATA, read_cases
from support.kimi_reference import CLEAR_MARGIN, Kimi
from support.scoring import TOLERANCE, assert_exact, assert_same_answer
from support.tiny_models import KIMI_LINEAR_MODELS, N_GREEDY, QWEN3_MODELS, RECORDED_MODELS, ROPE_SCALINGS

CASES = read_cases(DATA / "transformers-cases.json")


def write_model(name, folder):
    digest = RECORDED_MODELS[name].write(folder)
    assert digest == CASES[name]["digest"], "the model has changed; run record_transformers.py"
    return RECORDED_MODELS[name].ids


@pytest.mark.parametrize("name", RECORDED_MODELS)
def test_cairn_agrees(cairn, tmp_path, name, cpu):
    assert_exact(cairn, tmp_path, write_model(name, tmp_path), CASES[name], cpu=cpu)


@pytest.mark.parametrize("name", KIMI_LINEAR_MODELS)
def test_the_float64_reference_agrees(tmp_path, name):
    ids, reference = write_model(name, tmp_path), Kimi(tmp_path)
    assert_same_answer(reference.score(ids, N_GREEDY), CASES[name], tolerance=1e-4)
    assert reference.margin > CLEAR_MARGIN


def test_the_cases_tell_the_variants_apart():
    """Otherwise an engine could pass by ignoring a field of the config."""
    ropes = [f"rope_scaling-{name}" for name in ROPE_SCALINGS if name != "dynamic"]
    qwen3 = [name for name in QWEN3_MODELS if name != "qwen3-odd"]  # which has more tokens
    for one, other in itertools.combinations(["llama", *ropes, *qwen3, *KIMI_LINEAR_MODELS], 2):
        gaps = np.subtract(CASES[one]["prompt_logprobs"], CASES[other]["prompt_logprobs"])
        assert np.abs(gaps).max() > 20 * TOLERANCE, f"{one} and {other}"
