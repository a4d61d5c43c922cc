"""Every layout computes what one rank does, and an impossible one is refused."""

import functools
import re

import pytest

from accuracy import SMOLLM2_CASES, TINY_K31_CASES
from support.completions import random_ids
from support.counting import count
from support.program import ROOT
from support.scoring import assert_exact, assert_same_answer, score
from support.tiny_models import K31_MODELS, RECORDED_MODELS

# Over two pages for each of four ranks. On tiny-k31 no router or indexer is within 1e-5 of another choice.
IDS = random_ids(520, 4)
ALL_FIVE = "--tp 2 --pp 2 --dp 2 --ep 2 --cp 2"


@pytest.fixture(scope="module")
def one_rank(cairn):
    @functools.cache
    def answer(folder, n_tokens):
        return score(cairn, folder, IDS[:n_tokens], "--precision", "exact", "--greedy", 4)

    return answer


@pytest.mark.parametrize(
    "layout",
    [
        *["--tp 2", "--tp 3", "--tp 4", "--pp 2", "--pp 4", "--pp 8", "--dp 2", "--dp 3 --ep 3"],
        *["--tp 2 --ep 2", "--tp 3 --ep 3", "--tp 4 --ep 2", "--tp 4 --ep 4", "--dp 8 --ep 8", "--dp 5"],
        *["--tp 2 --cp 2", "--tp 3 --cp 3", "--tp 4 --cp 2", "--tp 4 --cp 4 --ep 4", "--tp 4 --cp 4 --pp 2"],
        *["--tp 2 --dp 2", "--tp 2 --dp 2 --ep 4", "--tp 2 --dp 3 --ep 3", "--tp 3 --dp 2 --ep 2 --cp 3"],
        *["--tp 4 --dp 2 --ep 8 --cp 2", "--tp 2 --pp 3", "--pp 3 --dp 2 --ep 2", ALL_FIVE],
    ],
)
def test_tiny_k31(cairn, tiny_k31, one_rank, layout):
    assert_exact(cairn, tiny_k31, IDS, one_rank(tiny_k31, len(IDS)), *layout.split())


@pytest.mark.parametrize(
    "layout",
    [
        *["--tp 2", "--tp 3", "--tp 4", "--tp 8", "--pp 2", "--pp 7", "--dp 2", "--tp 2 --cp 2"],
        *["--tp 4 --cp 2", "--tp 6 --cp 3", "--tp 2 --pp 2 --dp 2 --cp 2"],
    ],
)
def test_smollm2(cairn, smollm2, one_rank, layout):
    """Its nine heads share three key heads, so most splits part heads that read the same keys."""
    assert_exact(cairn, smollm2, IDS[:390], one_rank(smollm2, 390), *layout.split())


def test_the_golden_cases_hold_on_many_ranks(cairn, tiny_k31, tiny_k3, smollm2):
    """Most are shorter than a page, so some ranks have no keys at all."""
    for case in TINY_K31_CASES.values():
        folder = tiny_k31 if case["indexer"] else tiny_k3
        assert_exact(cairn, folder, case["ids"], case, "--tp", 4, "--cp", 4, "--ep", 2, "--chunk", 17)
    case = next(iter(SMOLLM2_CASES.values()))
    assert_exact(cairn, smollm2, case["ids"], case, "--tp", 2, "--pp", 2)


@pytest.mark.parametrize("first", range(1, 9))
def test_a_cut_after_any_layer_gives_the_same_bits(cairn, tiny_k31, one_rank, first):
    """The residual bank grows at layers 0, 4 and 8."""
    flags = ["--precision", "exact", "--greedy", 4, "--stage-layers", f"{first},{9 - first}"]
    assert score(cairn, tiny_k31, IDS[:100], *flags) == one_rank(tiny_k31, 100)


OTHER_SHAPES = {
    "3-heads": "--tp 2 --cp 2 --dp 2",
    "5-heads": "--tp 3 --ep 3 --cp 3",
    "17-heads": "--tp 4 --cp 2",
    "tied-index-scores": "--tp 2 --cp 2",
    "no-indexer": "--tp 2 --cp 2 --pp 2",
    "softmax-routing": "--dp 2 --ep 2",
    "one-expert-a-token": "--dp 3 --ep 3",
    "no-latent": "--tp 2 --dp 2 --ep 2",
    "no-shared-expert": "--tp 2",
    "no-experts": "--tp 2 --pp 2 --dp 2",
    "kimi-linear": "--tp 3 --cp 3",
    "kimi-linear-grouped": "--tp 2 --dp 2 --ep 4",
    "llama-odd": "--tp 4 --cp 2",
    "llama-odd-f16": "--tp 3 --pp 2",
    "llama-head-dim": "--tp 3",
    "llama-grouped-tied": "--tp 2 --pp 2",
    "qwen3-odd": "--tp 4 --cp 2",
    "qwen3-tied": "--tp 3 --pp 2",
}


@pytest.mark.parametrize(("name", "layout"), OTHER_SHAPES.items())
def test_other_shapes(cairn, tmp_path, name, layout):
    model = (K31_MODELS | RECORDED_MODELS)[name]
    model.write(tmp_path)
    want = score(cairn, tmp_path, model.ids, "--precision", "exact", "--greedy", 3)
    assert_exact(cairn, tmp_path, model.ids, want, *layout.split())


def test_random_weights_are_the_same_under_a_layout(cairn, tiny_k31):
    flags = ["--random-weights", "--precision", "exact", "--greedy", 2]
    got = score(cairn, tiny_k31, IDS[:30], *flags, "--tp", 3, "--pp", 2)
    assert_same_answer(got, score(cairn, tiny_k31, IDS[:30], *flags))


@pytest.mark.parametrize("quantize", ["none", "q8"])
def test_a_layout_has_the_same_bits_for_any_chunk_and_threads(cairn, tiny_k31, quantize):
    flags = [*ALL_FIVE.split(), "--quantize", quantize, "--greedy", 3]
    whole = score(cairn, tiny_k31, IDS[:200], *flags)
    assert score(cairn, tiny_k31, IDS[:200], *flags, "--chunk", 7, "--threads", 2) == whole


def test_run_and_bench_take_a_layout(cairn, tiny_k31):
    flags = [
        "--precision",
        "exact",
        "--temperature",
        0,
        "--max-tokens",
        6,
        "--image",
        tiny_k31 / "picture.png",
    ]
    alone = cairn.json("run", tiny_k31, "Hello", *flags)
    assert cairn.json("run", tiny_k31, "Hello", *flags, *ALL_FIVE.split())["ids"] == alone["ids"]
    counts = ["--prompt", 150, "--generate", 3, "--depth", 200, "--batch", 5]
    whole = cairn.json("bench", tiny_k31, *counts)
    split = cairn.json("bench", tiny_k31, *counts, *ALL_FIVE.split())
    assert split["prefill_tokens_per_s"] > 0
    assert split["decode_tokens_per_s"] > 0
    assert len(split["ranks"]) == 8
    assert split["weight_bytes"] == max(rank["weight_bytes"] for rank in split["ranks"])
    assert split["weight_bytes"] < whole["weight_bytes"] / 3


@pytest.mark.parametrize(
    ("layout", "cause"),
    [
        ("--tp 8", "only 4 attention heads"),
        ("--pp 10", "only 9 layers"),
        ("--tp 3 --cp 2", "must divide --tp"),
        ("--cp 2", "must divide --tp"),
        ("--tp 2 --ep 4", "must divide --tp times --dp"),
        ("--dp 17 --ep 17", "16 experts"),
        ("--tp 4 --dp 16", "too few and too narrow"),
    ],
)
def test_an_impossible_layout_is_refused_with_some_that_work(cairn, tiny_k31, layout, cause):
    message = cairn("score", tiny_k31, "--ids", "1,2", *layout.split(), status=2).stderr
    assert cause in message
    nearest = message.strip().partition("the nearest layouts that work are: ")[2].split("; ")
    assert len(nearest) == 3
    for offered in nearest:
        assert len(costs(cairn, tiny_k31, offered)) >= 1


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--tp 0", "--tp"),
        ("--pp two", "--pp"),
        ("--stage-layers 4,4", "comes to 8 layers, but the model has 9"),
        ("--stage-layers 9,0", "--stage-layers"),
        ("--stage-layers 4,x", "--stage-layers"),
        ("--stage-layers 4,5 --pp 3", "lists 2 stages"),
    ],
)
def test_bad_layout_flags(cairn, tiny_k31, flags, words):
    assert words in cairn("score", tiny_k31, "--ids", "1,2", *flags.split(), status=2).stderr


def test_a_model_without_experts_refuses_ep(cairn, smollm2):
    message = cairn("score", smollm2, "--ids", "1,2", "--tp", 2, "--ep", 2, status=2).stderr
    assert "0 experts" in message
    assert "work are: --tp 2;" in message


def costs(cairn, folder, layout):
    """What each rank has and sends, by the counting back end."""
    return count(cairn, "count_traffic", folder, layout)


@pytest.mark.parametrize("n_stages", [2, 4, 8, 16])
def test_the_real_models_stages_are_within_a_layer_of_each_other(cairn, k31_pro, n_stages):
    stages = costs(cairn, k31_pro, f"--pp {n_stages}")
    sizes = [stage["weight_bytes"] for stage in stages]
    assert sum(stage["layers"] for stage in stages) == 93
    assert sum(sizes) == costs(cairn, k31_pro, "")[0]["weight_bytes"]
    assert max(sizes) - min(sizes) < sum(sizes) / 91


def test_the_documented_traffic_is_what_the_model_sends(cairn, k31_pro):
    rows = re.findall(
        r"^\| `(--[^`]+)` \| (\d+ \|.*) \|$", (ROOT / "docs/ranks.md").read_text(), re.MULTILINE
    )
    assert len(rows) >= 8
    wanted = []
    for layout, _ in rows:
        ranks = costs(cairn, k31_pro, layout)
        most = {key: max(rank[key] for rank in ranks) for key in ranks[0]}
        cells = [len(ranks), most["collectives"], f"{most['sent_bytes'] / 1e6:.2f}"]
        cells += [f"{most['weight_bytes'] / 1e9:.1f}", f"{most['token_bytes'] / 1e3:.1f}"]
        wanted.append((layout, " | ".join(map(str, cells))))
    assert rows == wanted
