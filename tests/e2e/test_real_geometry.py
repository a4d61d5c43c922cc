"""The short version of bench/real_geometry.py: the same planted values, in smaller geometries."""

from collections import defaultdict

import numpy as np
import pytest

from make_slice import K31_PRO, SLICES, changed, stack
from planted import Planted
from real_geometry import TOLERANCES, describe, judge_logits, serve_token, time_check
from support.kimi_reference import Kimi, log_softmax

pytestmark = pytest.mark.cpu_only("Ascend reads no weights on demand")

NARROW = changed(K31_PRO, SLICES["million"] | {"vocab_size": 500, "intermediate_size": 64})
# The last of the 896 experts lies beyond 4 GiB of its shard, and not even the other weights fit in memory.
WIDTHS = {"hidden_size": 1024, "routed_expert_hidden_size": 2048, "moe_intermediate_size": 2048}
LARGE = changed(K31_PRO, stack(3) | WIDTHS | {"attn_res_block_size": 2})
MEMORY_BYTES = 512 << 20


def test_the_shortcut_gives_the_answer_of_all_93_layers(tmp_path):
    planted = Planted(NARROW)
    planted.write(tmp_path)
    want = log_softmax(Kimi(tmp_path).logits(planted.token, defaultdict(dict)))
    np.testing.assert_allclose(planted.logprobs(), want, rtol=0, atol=1e-9)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    folder, planted = tmp_path_factory.mktemp("planted"), Planted(LARGE)
    planted.write(folder)
    return folder, planted


@pytest.mark.parametrize("precision", TOLERANCES)
def test_an_expert_beyond_4_gib_is_streamed_and_decides_the_logits(cairn, large, tmp_path, precision):
    folder, planted = large
    assert (folder / "model-00003-of-000004.safetensors").stat().st_size > 5 << 30
    assert describe(folder)["bytes"] > 20 * MEMORY_BYTES
    flags = ["--memory", f"{MEMORY_BYTES >> 20}M", "--precision", precision, "--threads", 2]
    found = serve_token(cairn.path, folder, planted, flags, tmp_path / "log")
    assert [line for line in judge_logits(found, precision) if not line.holds] == []
    assert found["peak_memory_bytes"] <= MEMORY_BYTES


def test_the_check_that_is_timed_reaches_the_last_expert(cairn, tmp_path):
    planted = Planted(changed(NARROW, stack(2)))
    planted.write(tmp_path)
    time_check(cairn.path, tmp_path, planted, [])
    with (tmp_path / "model-00002-of-000003.safetensors").open("r+b") as shard:
        content = shard.read()
        shard.seek(content.index(b"[64, 2]", content.index(b"experts.7.w3.weight_scale")))
        shard.write(b"[2, 64]")
    with pytest.raises(SystemExit, match=r"experts\.7\.w3"):
        time_check(cairn.path, tmp_path, planted, [])
