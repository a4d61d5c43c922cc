"""Asks `cairn score`, and judges its answer."""

import numpy as np

from accuracy import ids_flag

TOLERANCE = 1e-3


def score(cairn, folder, ids, *flags, cpu=None):
    return cairn.json("score", folder, *ids_flag(ids), *flags, env={"CAIRN_CPU": cpu})


def assert_same_answer(got, want, tolerance=TOLERANCE):
    assert len(got["prompt_logprobs"]) == len(want["prompt_logprobs"])
    np.testing.assert_allclose(
        got["prompt_logprobs"], want["prompt_logprobs"], rtol=0, atol=tolerance, equal_nan=False
    )
    assert got["greedy"] == want["greedy"]


def assert_exact(cairn, folder, ids, want, *flags, cpu=None):
    exact = ["--precision", "exact", "--greedy", len(want["greedy"])]
    assert_same_answer(score(cairn, folder, ids, *exact, *flags, cpu=cpu), want)
