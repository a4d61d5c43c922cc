"""The benchmark's arithmetic, verdicts and files. Nothing here runs an engine."""

import json
from dataclasses import asdict

import numpy as np
import pytest

import report
import results
from accuracy import TINY_K31
from ceilings import Cost, matrix_peaks, step_cost
from checkpoint_files import write_json, write_shard
from engines import read_llama_bench
from rows import ROWS, judge, select
from turns import Entrant, take_turns

BEGIN, END = "<!-- begin speed table -->", "<!-- end speed table -->"
ROOFLINE = {"read_gb_s": 10, "f32_gflops": 50, "int16_gops": 100, "int8_gops": 200}
(PREFILL,) = select(["wide-prefill-bf16"])  # its target is 3


@pytest.fixture
def model(tmp_path):
    """Two layers, each with 64 weights of attention and four experts of 64, of which a token takes one."""
    tensors = {"model.embed_tokens.weight": np.zeros((16, 8), np.uint16)}  # also the head
    tensors["vision_tower.wo.weight"] = np.zeros((8, 8), np.uint16)
    for layer in ("model.layers.0.", "model.layers.1."):
        tensors[layer + "input_layernorm.weight"] = np.zeros(8, np.uint16)
        tensors[layer + "mlp_res_proj.weight"] = np.zeros((1, 8), np.uint16)
        tensors[layer + "self_attn.q_proj.weight"] = np.zeros((8, 8), np.uint16)
        for expert in (f"{layer}block_sparse_moe.experts.{n}.w1." for n in range(4)):
            tensors[expert + "weight_packed"] = np.zeros((2, 16), np.uint8)
            tensors[expert + "weight_scale"] = np.zeros((2, 1), np.uint8)
    write_shard(tmp_path / "model.safetensors", tensors)
    write_json(
        tmp_path / "config.json", {"num_hidden_layers": 2, "num_experts": 4, "num_experts_per_token": 1}
    )
    return tmp_path


@pytest.mark.parametrize(
    ("quantize", "n_rows", "n_outputs", "want"),
    [
        # 256 dense weights are 384 bytes at 12 bits, and 272 at 8.5. An expert is 34 bytes.
        ("none", 1, 1, Cost(384 + 2 * 34, 2 * 256, 2 * 128)),
        ("q8", 1, 1, Cost(272 + 2 * 34, 0, 2 * 384)),
        # Two rows meet 1.75 distinct experts in a layer.
        ("none", 2, 2, Cost((384 + 3.5 * 34) / 2, 2 * 256, 2 * 128)),
        # In a prefill, the head and the last layer's experts see only the last row.
        ("none", 2, 1, Cost((384 + 2.75 * 34) / 2, 2 * (128 + 128 / 2), 2 * (64 + 64 / 2))),
    ],
)
def test_a_step_costs_only_the_work_that_it_does(model, quantize, n_rows, n_outputs, want):
    assert asdict(step_cost(model, quantize, n_rows, n_outputs)) == pytest.approx(asdict(want))


def test_tiny_k31_multiplies_four_experts_in_each_of_eight_layers():
    layer = 2 * 4 * 3 * 64 * 64
    decode, prefill = (step_cost(TINY_K31, "none", n_rows, 1) for n_rows in (1, 4))
    assert (decode.operations_8, prefill.operations_8) == (8 * layer, 7.25 * layer)
    # The head; then the last layer's router, latent projections and shared experts.
    ending = 2 * (512 * 128 + 16 * 128 + 2 * 64 * 128 + 3 * 128 * 128)
    assert decode.operations_16 - prefill.operations_16 == 0.75 * ending


def test_a_matrix_peak_is_the_best_instruction_for_its_weights():
    assert matrix_peaks(ROOFLINE) == (100, 200)
    assert matrix_peaks(ROOFLINE | {"bf16_gflops": 150}) == (150, 200)
    assert matrix_peaks({"f32_gflops": 50}) == (50, 50)


def measured(ours, theirs, cost=None):
    record = {"cairn": ours, "peer": theirs, "cairn_error": 0.01}
    return record | ({"cost": asdict(cost), "roofline": ROOFLINE} if cost else {})


@pytest.mark.parametrize(
    ("peer", "cost", "rule", "ceiling", "share"),
    [
        (10, Cost(1e8, 0, 0), "ratio", "bandwidth", 0.3),
        (10.1, Cost(1e8, 0, 0), None, "bandwidth", 0.3),
        (20, Cost(3.01e8, 0, 0), "bandwidth", "bandwidth", 0.903),
        (20, Cost(2.99e8, 0, 0), None, "bandwidth", 0.897),
        (20, Cost(2.9e8, 2e9, 0.7e9), "peak", "peak", 0.705),
        (20, Cost(0, 2e9, 0.6e9), None, "peak", 0.69),
        (20, None, None, None, 0),
    ],
)
def test_a_row_holds_by_its_ratio_or_by_a_ceiling(peer, cost, rule, ceiling, share):
    verdict = judge(PREFILL, measured([30], [peer], cost))
    assert (verdict.rule, verdict.ceiling, verdict.share) == (rule, ceiling, pytest.approx(share))


def test_a_ratio_is_the_median_of_each_round_s_own():
    assert judge(PREFILL, measured([10, 40, 90], [5, 20, 9])).ratio == 2  # the medians' ratio is 4.4


def test_rows_are_chosen_by_their_words():
    assert len({row.name for row in ROWS}) == len(ROWS)
    names = [row.name for row in select(["ik-q8", "batch"])]
    assert names == ["wide-batch-bf16-llama", "smollm2-prefill-q8-ik", "smollm2-decode-q8-ik"]
    with pytest.raises(SystemExit, match="wide-ik"):
        select(["wide-ik"])


def test_engines_take_turns_and_a_peer_goes_on_with_its_best_settings():
    calls = []
    speeds = {"x": (1, 1), "allround": (10, 10), "decoder": (2, 12), "slow": (9, 9)}

    class Scripted(Entrant):
        def run(self, settings, round_number):
            calls.append(settings)
            return [{"prefill": speeds[s][0], "decode": speeds[s][1] + round_number} for s in settings]

    ours, peer = Scripted("ours", ["x"]), Scripted("peer", ["allround", "decoder", "slow"])
    take_turns("test", [ours, peer], 2, 1.05, lambda: calls.append("ceilings"))
    first, second = [["x"], ["allround", "decoder", "slow"]], [["allround", "decoder"], ["x"]]
    assert calls == [*first, "ceilings", *second, "ceilings"]
    assert (peer.best("prefill"), peer.best("decode")) == (("allround", [10, 10]), ("decoder", [12, 13]))


def llama_bench(*tests):
    fields = ("n_prompt", "n_gen", "avg_ts")
    return "a line about repacking\n" + json.dumps(
        [dict(zip(fields, t, strict=True)) for t in tests], indent=2
    )


def test_llama_bench_s_decode_is_the_one_after_the_prompt():
    output = llama_bench((512, 0, 900.5), (512, 64, 70.25), (0, 64, 80))
    assert read_llama_bench(output, 512, 64) == {"prefill": 900.5, "decode": 70.25}


@pytest.mark.parametrize("output", ["", "usage: llama-bench", llama_bench((512, 0, 900), (0, 64, 80))])
def test_llama_bench_must_report_both_tests(output):
    with pytest.raises(SystemExit, match="--ik-bench"):
        read_llama_bench(output, 512, 64)


def add(path, row, record, kernel_path="avx2"):
    results.add(path, results.resume(path, "Zen", 2), row, kernel_path, record)
    return results.read(path)


def test_a_run_replaces_only_its_own_rows(tmp_path):
    path = tmp_path / "results.json"
    for row, rate, kernel_path in [(0, 1, "avx2"), (1, 2, "avx2"), (0, 3, "avx512"), (0, 4, "avx2")]:
        found = add(path, ROWS[row], measured([rate], [1]), kernel_path)
    rates = [(row, name, record["cairn"]) for row, name, record in results.lines(found) if record]
    assert rates == [(ROWS[0], "avx2", [4]), (ROWS[0], "avx512", [3]), (ROWS[1], "avx2", [2])]
    with pytest.raises(SystemExit, match="2 threads of Zen"):
        results.resume(path, "Zen", 4)
    path.write_text('{"speed": []}')
    with pytest.raises(SystemExit, match="version 1"):
        results.resume(path, "Zen", 2)


def test_the_table_shows_every_row_and_never_rounds_up_to_a_target(tmp_path):
    found = add(tmp_path / "results.json", PREFILL, measured([29.99], [10], Cost(0, 2.33e9, 0)))
    first, *others = (line for line in report.markdown(found).splitlines()[2:] if line.startswith("|"))
    assert first.endswith("| llama.cpp | 30.0 | 10.0 | 2.99 | 3 | 69% of peak | **no** | 0.010 | - |")
    assert len(others) == len(ROWS) - 1
    assert all("not measured" in line for line in others)


@pytest.mark.parametrize(("rate", "is_doubted"), [(99, False), (101, True)])
def test_a_rate_above_its_ceiling_is_pointed_out(tmp_path, rate, is_doubted):
    found = add(tmp_path / "results.json", PREFILL, measured([rate], [1], Cost(1e8, 0, 0)))
    assert (report.TOO_LOW in report.markdown(found)) == is_doubted


def test_the_docs_change_only_between_their_markers(tmp_path):
    page, found = tmp_path / "page.md", add(tmp_path / "results.json", PREFILL, measured([3], [1]))
    page.write_text(f"Before.\n{BEGIN}\nold\n{END}\nAfter.\n")
    for _ in range(2):
        report.rewrite(page, found)
        assert page.read_text() == f"Before.\n{BEGIN}\n\n{report.markdown(found)}\n\n{END}\nAfter.\n"


@pytest.mark.parametrize("text", ["", BEGIN, END + BEGIN, 2 * (BEGIN + END)])
def test_a_page_without_one_pair_of_markers_is_left_alone(tmp_path, text):
    page = tmp_path / "page.md"
    page.write_text(text)
    with pytest.raises(SystemExit, match="must have one"):
        report.rewrite(page, results.resume(tmp_path / "none.json", "Zen", 2))
    assert page.read_text() == text
