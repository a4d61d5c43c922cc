"""The long benchmarks' verdicts, and the state from which llama.cpp starts. Nothing here runs an engine."""

import struct

import numpy as np
import pytest

import depth_report
import real_geometry
import streaming
from depth_report import FAR, NEAR, PEER_DEPTH, PHASES
from llama_state import deepened


def alone(depth, decode, attention_s, share, cache_type="auto"):
    row = {"depth": depth, "cache_type": cache_type, "token_bytes": 1410, "prefill": [50], "decode": decode}
    indexer = {"ceiling": "memory", "share": share}
    return row | {
        "attention_s": dict.fromkeys(PHASES, attention_s),
        "indexer": dict.fromkeys(PHASES, indexer),
    }


def depths(prefill=90, decode=40, far_decode=20, attention_s=1.25, share=0.6, has_bf16=True):
    """By default every target is just met. Other depths and cache types would meet none."""
    peer = {"peer": {"prefill": [30], "decode": [20]}, "peer_setting": dict.fromkeys(PHASES, "flash")}
    return {
        "cpu": "Zen",
        "threads": 2,
        "kernels": "avx2",
        "peer_build": "1",
        "has_bf16": has_bf16,
        "rounds": 1,
        "prompt": 256,
        "generate": 32,
        "beside": [
            {"depth": NEAR, "cairn": {"prefill": [1], "decode": [1]}} | peer,
            {"depth": PEER_DEPTH, "cairn": {"prefill": [prefill], "decode": [decode]}} | peer,
        ],
        "alone": [
            alone(NEAR, [80], 1, 0),
            alone(FAR, [far_decode], attention_s, share),
            alone(FAR, [1], 9, 0, "int8"),
        ],
    }


@pytest.mark.parametrize(
    ("changes", "missed"),
    [
        ({}, {}),
        ({"prefill": 89.99}, {0: "2.99"}),
        ({"decode": 39.99}, {1: "1.99"}),
        ({"far_decode": 19.99}, {2: "0.24"}),
        ({"attention_s": 1.251}, {3: "1.26", 4: "1.26"}),
        ({"share": 0.599}, {5: "0.59", 6: "0.59"}),
    ],
)
def test_a_near_miss_fails_its_own_target_and_is_not_rounded_to_it(changes, missed):
    results = depths(**changes)
    targets = enumerate(depth_report.targets(results))
    assert {at: target.cells[1] for at, target in targets if target.verdict != "yes"} == missed
    assert depth_report.markdown(results).count("**no**") == len(missed)


def test_only_decode_s_quarter_depends_on_bf16():
    verdicts = [t.verdict for t in depth_report.targets(depths(far_decode=1, share=0, has_bf16=False))]
    assert (verdicts[2], verdicts[5]) == ("no, and not required without BF16", "**no**")


def test_a_shallow_run_meets_no_target():
    results = depths()
    shallow = results | {"beside": results["beside"][:1], "alone": results["alone"][:1]}
    assert {target.verdict for target in depth_report.targets(shallow)} == {"not measured"}


def test_the_plot_has_the_default_cache_type_and_prefers_rates_taken_in_turn():
    assert depth_report.curves(depths())["decode"] == {
        "cairn": {NEAR: 1, PEER_DEPTH: 40, FAR: 20},
        "llama.cpp": {NEAR: 20, PEER_DEPTH: 20},
    }


def test_a_profile_gives_attention_for_a_token_and_the_indexer_s_nearest_ceiling():
    profile = {"phases": [], "operators": []}
    for phase, tokens, memory_share in (("prefill", 8, 0.1), ("decode", 2, 0.7)):
        profile["phases"].append({"phase": phase, "tokens": tokens, "wall_s": 4})
        profile["operators"] += [
            {"phase": phase, "name": "attention", "time_s": 1},
            {"phase": phase, "name": "index_topk", "arithmetic_share": 0.5, "memory_share": memory_share},
        ]
    assert depth_report.profiled(profile) == {
        "prefill": [2],
        "attention_s": {"prefill": 0.125, "decode": 0.5},
        "indexer": {
            "prefill": {"ceiling": "arithmetic", "share": 0.5},
            "decode": {"ceiling": "memory", "share": 0.7},
        },
    }


def test_one_disturbed_profile_of_three_does_not_count():
    rounds = [alone(FAR, [1], attention_s, share) for attention_s, share in ((9, 0.1), (2, 0.7), (1, 0.6))]
    found = depth_report.medians(rounds)
    assert (found["attention_s"]["decode"], found["indexer"]["decode"]["share"]) == (2, 0.6)


GEOMETRY = real_geometry.PUBLISHED | {"check_s": 10, "peak_memory_bytes": 16 << 30, "memory_gib": 16}
GEOMETRY |= {"precision": "fast", "token": 7, "best_token": 7, "error": 0.05, "fault_errors": {"it broke": 1}}


@pytest.mark.parametrize(
    ("changes", "subject"),
    [
        ({"tensors": 497_339}, "Tensors"),
        ({"bytes": 1}, "Bytes"),
        ({"check_s": 10.1}, "Seconds"),
        ({"peak_memory_bytes": (16 << 30) + 1}, "Peak memory"),
        ({"token": 8}, "The token"),
        ({"error": float("nan")}, "Largest error"),
        ({"precision": "exact"}, "Largest error"),
        ({"fault_errors": {"it broke": 0.2}}, "The same, if it broke"),
    ],
)
def test_the_real_geometry_fails_by_any_one_line(changes, subject):
    (missed,) = (line for line in real_geometry.judge(GEOMETRY | changes) if not line.holds)
    assert missed.subject.startswith(subject)


TEXT = {"kv_lora_rank": 6, "qk_rope_head_dim": 2, "dsa_config": {"index_head_dim": 4}}


def llama_state(depth, rows):
    """Of sequence 5. `rows` gives the bytes of a cache's rows, from their number of values."""

    def cache(width):
        cells = b"".join(struct.pack("<3I", position, 1, 5) for position in range(depth))
        form = struct.pack("<5IQ", 1, 1, 0, 0, 1, 2 * width)
        return struct.pack("<2I", 1, depth) + cells + form + rows(depth * width)

    return b"preamble" + cache(8) + struct.pack("<2I", 1, depth - 1) + b"recurrent state." + cache(4)


def test_a_state_is_deepened_in_its_rows_and_positions_alone():
    got = np.frombuffer(deepened(llama_state(1, lambda n: bytes(2 * n)), TEXT, 100), "<f2")
    want = np.frombuffer(llama_state(100, lambda n: np.full(n, np.inf, "<f2").tobytes()), "<f2")
    is_row = np.isinf(want)
    assert got[~is_row].tobytes() == want[~is_row].tobytes()
    assert got[is_row].astype(float).std() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    "changes", [{"kv_lora_rank": 8}, {"dsa_config": {"index_head_dim": 2}}, {"dsa_config": None}]
)
def test_a_state_of_another_form_is_refused(changes):
    with pytest.raises(SystemExit, match="--prefill-depth"):
        deepened(llama_state(1, lambda n: bytes(2 * n)), TEXT | changes, 100)


@pytest.mark.parametrize(
    ("changes", "missed"),
    [
        ({}, None),
        ({"peak": (6 << 30) + 1}, "Peak memory"),
        ({"same_bits": False}, "bits"),
        ({"share": 0.69}, "Decode"),
        ({"reads": 3}, "Reads"),
    ],
)
def test_streaming_misses_just_the_target_that_is_not_met(changes, missed):
    given = {"peak": 6 << 30, "same_bits": True, "share": 0.7, "reads": 2} | changes
    found = {"memory_gib": 6, "same_bits": given["same_bits"]}
    found["rounds"] = [{"peak_memory_bytes": 1, "share": share} for share in (0.1, given["share"], 0.9)]
    found["prompt"] = {"peak_memory_bytes": given["peak"], "most_reads": given["reads"]}
    failed = [line.subject for line in streaming.judge(found) if not line.holds]
    assert [missed in subject for subject in failed] == [True] * bool(missed)
