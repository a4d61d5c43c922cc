"""K3.1 checkpoints of awkward shapes and rare settings, against the equations in float64."""

import dataclasses
import functools
from statistics import median

import pytest

from accuracy import TINY_K31_CASES, errors
from support.kimi_reference import CLEAR_MARGIN, Kimi
from support.scoring import assert_exact, assert_same_answer, score
from support.tiny_models import INDEX_TOPK, K31_MODELS, N_GREEDY


@pytest.mark.parametrize("name", TINY_K31_CASES)
def test_the_reference_gives_tiny_k31s_answers(tiny_k31, tiny_k3, name):
    case = TINY_K31_CASES[name]
    reference = Kimi(tiny_k31 if case["indexer"] else tiny_k3)
    assert_same_answer(reference.score(case["ids"], len(case["greedy"])), case, tolerance=1e-4)


@pytest.fixture(scope="module")
def solved(tmp_path_factory):
    """Gives a model's folder and its case, from the first seed that leaves no choice in doubt."""

    @functools.cache
    def solve(name, **changes):
        folder = tmp_path_factory.mktemp(name)
        for seed in range(100):
            model = dataclasses.replace(K31_MODELS[name], seed=seed, **changes)
            model.write(folder)
            reference = Kimi(folder)
            case = reference.score(model.ids, N_GREEDY) | {"ids": model.ids}
            if reference.margin > CLEAR_MARGIN:
                return folder, case
        raise AssertionError(f"no seed gives {name} a clear margin")

    return solve


@pytest.mark.parametrize("name", K31_MODELS)
def test_exact(cairn, solved, name, cpu):
    folder, case = solved(name)
    assert_exact(cairn, folder, case["ids"], case, cpu=cpu)


@pytest.mark.parametrize("name", K31_MODELS)
def test_exact_one_token_at_a_time(cairn, solved, name):
    folder, case = solved(name)
    assert_exact(cairn, folder, case["ids"], case, "--chunk", 1)


@pytest.mark.parametrize("n_tokens", [INDEX_TOPK - 1, INDEX_TOPK, INDEX_TOPK + 1, INDEX_TOPK + 2])
def test_where_selection_begins(cairn, solved, n_tokens, cpu):
    folder, case = solved("3-heads", n_tokens=n_tokens)
    assert_exact(cairn, folder, case["ids"], case, cpu=cpu)


@pytest.mark.parametrize(("quantize", "limit"), [("none", 0.1), ("q8", 0.1), ("q4", 0.6)])
@pytest.mark.parametrize("name", ["no-indexer", "5-heads", "17-heads", "real-head-widths"])
def test_narrow_arithmetic_stays_near(cairn, solved, name, quantize, limit, cpu):
    """An unrelated model's median error is about 1."""
    folder, case = solved(name)
    assert (
        median(errors([case], lambda ids: score(cairn, folder, ids, "--quantize", quantize, cpu=cpu)))
        <= limit
    )
