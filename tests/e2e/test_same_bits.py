"""Same request, same bits: whatever the chunk size, the thread count, or the tokens that follow.

`score` prints nine digits, which tell any two f32 values apart.
"""

import pytest

from accuracy import SMOLLM2_CASES, TINY_K31_CASES
from support.scoring import score
from support.tiny_models import K31_MODELS, RECORDED_MODELS

NUMBERS = [
    ("exact", "none"),
    ("fast", "none"),
    ("exact", "q8"),
    ("fast", "q8"),
    ("exact", "q4"),
    ("fast", "q4"),
]
SCHEDULES = [(512, 1), (1, 2), (7, 3), (33, 5)]  # tokens a chunk, threads
AWKWARD = {"kimi": K31_MODELS["17-heads"], "llama": RECORDED_MODELS["llama-odd"]}


def assert_same_bits(cairn, folder, ids, precision, quantize, cpu=None, schedules=SCHEDULES):
    flags = ["--precision", precision, "--quantize", quantize, "--greedy", 3]
    first, *others = (
        score(cairn, folder, ids, *flags, "--chunk", chunk, "--threads", threads, cpu=cpu)
        for chunk, threads in schedules
    )
    assert len(first["prompt_logprobs"]) == len(ids) - 1
    assert max(first["prompt_logprobs"]) <= 0
    for schedule, other in zip(schedules[1:], others, strict=True):
        for field in ("prompt_logprobs", "greedy"):
            assert other[field] == first[field], f"with (chunk, threads) = {schedule}"


@pytest.mark.parametrize(("precision", "quantize"), NUMBERS)
def test_tiny_k31(cairn, tiny_k31, precision, quantize, cpu):
    assert_same_bits(cairn, tiny_k31, TINY_K31_CASES["long"]["ids"], precision, quantize, cpu)


@pytest.mark.parametrize("quantize", ["none", "q8"])
def test_as_many_threads_as_a_large_machine_has(cairn, tiny_k31, quantize):
    ids = TINY_K31_CASES["long"]["ids"]
    assert_same_bits(cairn, tiny_k31, ids, "fast", quantize, schedules=[(512, 1), (512, 64), (33, 256)])


@pytest.mark.parametrize(("precision", "quantize"), NUMBERS)
@pytest.mark.parametrize("family", AWKWARD)
def test_awkward_shapes(cairn, tmp_path, family, precision, quantize, cpu):
    AWKWARD[family].write(tmp_path)
    assert_same_bits(cairn, tmp_path, AWKWARD[family].ids, precision, quantize, cpu)


@pytest.mark.parametrize(
    ("precision", "quantize"), [("exact", "none"), ("fast", "none"), ("fast", "q8"), ("fast", "q4")]
)
def test_smollm2(cairn, smollm2, precision, quantize):
    """Only a real model's products are long enough to be cut into blocks."""
    ids = SMOLLM2_CASES["capital"]["ids"]
    assert_same_bits(cairn, smollm2, ids, precision, quantize, schedules=[(512, 1), (1, 2), (7, 3)])


@pytest.mark.parametrize("precision", ["exact", "fast"])
def test_later_tokens_change_nothing_before_them(cairn, tiny_k31, precision, cpu):
    ids, kept = TINY_K31_CASES["long"]["ids"], 45
    original, edited = (
        score(cairn, tiny_k31, ids[:kept] + rest, "--precision", precision, cpu=cpu)["prompt_logprobs"]
        for rest in (ids[kept:], ids[:30])
    )
    assert edited[: kept - 1] == original[: kept - 1]
    assert edited[kept:] != original[kept : len(edited)]
