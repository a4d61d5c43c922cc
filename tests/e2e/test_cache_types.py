"""--cache-type on the CPU: what it costs in accuracy, and that every path carries its scales."""

from statistics import mean, median

import pytest

from accuracy import SMOLLM2_CASES, TINY_K31_CASES, errors
from support.completions import cold, complete, random_ids
from support.scoring import score
from support.server import Server
from support.tiny_models import K31_MODELS, RECORDED_MODELS

TYPES = ["bf16", "int8"]
SHAPES = {name: K31_MODELS[name] for name in ("5-heads", "17-heads", "real-head-widths")}
SHAPES["llama-odd"] = RECORDED_MODELS["llama-odd"]
IDS = random_ids(300, "cache types")


@pytest.mark.parametrize(("cache_type", "limit"), [("bf16", 0.0125), ("int8", 0.05)])
def test_smollm2_stays_near_its_reference(cairn, smollm2, cache_type, limit):
    found = errors(
        [*SMOLLM2_CASES.values()], lambda ids: score(cairn, smollm2, ids, "--cache-type", cache_type)
    )
    assert limit / 4 <= mean(found) <= limit


@pytest.mark.parametrize("cache_type", TYPES)
def test_tiny_k31_stays_near_its_reference(cairn, tiny_k31, cache_type, cpu):
    """Within the limit of the default precision; an unrelated model's median error is about 1."""
    flags = ["--cache-type", cache_type]
    assert (
        median(errors([TINY_K31_CASES["long"]], lambda ids: score(cairn, tiny_k31, ids, *flags, cpu=cpu)))
        <= 0.30
    )


@pytest.mark.parametrize("cache_type", TYPES)
@pytest.mark.parametrize("name", SHAPES)
def test_other_shapes_stay_near_and_keep_their_bits(cairn, tmp_path, name, cache_type, cpu):
    SHAPES[name].write(tmp_path)
    ids, flags = SHAPES[name].ids, ["--cache-type", cache_type]
    narrow = score(cairn, tmp_path, ids, *flags, cpu=cpu)
    exact = score(cairn, tmp_path, ids, "--precision", "exact", cpu=cpu)
    assert 0 < median(errors([exact | {"ids": ids}], lambda _: narrow)) <= 0.03
    assert score(cairn, tmp_path, ids, *flags, "--chunk", 7, "--threads", 5, cpu=cpu) == narrow


@pytest.mark.parametrize(("model", "layout"), [("tiny_k31", "--tp 2 --cp 2 --pp 2"), ("smollm2", "--tp 2")])
def test_int8_pages_are_copied_saved_and_restored_under_another_layout(
    cairn, request, tmp_path, model, layout
):
    model = request.getfixturevalue(model)
    flags = ["--cache-type", "int8", "--cache-dir", tmp_path]
    with Server(cairn, model, *flags, *layout.split()) as server:
        first = complete(server, IDS)
        longer = IDS + first.ids + [1, 2, 3]
        continued = complete(server, longer)
        assert continued.cached == len(IDS) + 7
        assert continued == cold(server, longer)
    with Server(cairn, model, *flags, *layout.split()) as server:
        assert complete(server, longer) == continued
        assert server.metrics()["cairn_disk_cached_tokens_total"] >= 256
    with Server(cairn, model, *flags) as server:
        alone = complete(server, longer)
        assert alone.cached >= 256
        assert alone.ids[0] == continued.ids[0]
    with Server(cairn, model, "--cache-dir", tmp_path) as server:
        assert complete(server, longer).cached == 0
