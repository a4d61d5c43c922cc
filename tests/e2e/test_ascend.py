"""The Ascend back end computes what the CPU does, on each of the stand-in's chips."""

from statistics import mean, median

import pytest

from accuracy import SMOLLM2_CASES, TINY_K31_CASES, errors
from checkpoint_files import write_json
from make_slice import PERIOD, SLICES, changed, k31_config
from support.ascend import A3, CHIP_950, CHIPS, standin_env
from support.completions import random_ids
from support.pictures import assert_golden_reply
from support.scoring import assert_exact, score
from support.server import Server
from support.tiny_models import K31_MODELS, RECORDED_MODELS

ASCEND = ["--device", "ascend"]
ALL_FIVE = "--tp 2 --pp 2 --dp 2 --ep 2 --cp 2"
IDS = random_ids(520, 4)  # no router or indexer of tiny-k31 is within 1e-5 of another choice


@pytest.fixture(params=CHIPS)
def chip(request, monkeypatch):
    for name, value in standin_env(request.param).items():
        monkeypatch.setenv(name, value)
    return request.param


on_a3 = pytest.mark.parametrize("chip", [A3], indirect=True)


@pytest.mark.parametrize("layout", ["", "--tp 2 --ep 2 --cp 2 --pp 2 --chunk 17"])
def test_tiny_k31(cairn, tiny_k31, tiny_k3, chip, layout):
    for case in TINY_K31_CASES.values():
        assert_exact(
            cairn, tiny_k31 if case["indexer"] else tiny_k3, case["ids"], case, *ASCEND, *layout.split()
        )


@pytest.mark.parametrize("layout", ["", "--tp 2 --pp 2"])
def test_the_golden_picture(cairn, tiny_k31, chip, layout):
    with Server(cairn, tiny_k31, *ASCEND, "--precision", "exact", *layout.split()) as server:
        assert_golden_reply(server)


@pytest.mark.parametrize("layout", ["", "--tp 2 --cp 2"])
def test_smollm2(cairn, smollm2, chip, layout):
    for case in SMOLLM2_CASES.values():
        assert_exact(cairn, smollm2, case["ids"], case, *ASCEND, *layout.split())


@pytest.fixture(scope="module")
def on_the_cpu(cairn, tiny_k31):
    return score(cairn, tiny_k31, IDS, "--precision", "exact", "--greedy", 4)


@on_a3
@pytest.mark.parametrize(
    "layout",
    [
        *["--tp 3", "--pp 4", "--dp 3 --ep 3", "--dp 5", "--tp 4 --ep 2", "--tp 4 --cp 4 --ep 4"],
        *["--tp 3 --dp 2 --ep 2 --cp 3", "--tp 2 --dp 2 --ep 4", ALL_FIVE],
    ],
)
def test_layouts(cairn, tiny_k31, on_the_cpu, chip, layout):
    assert_exact(cairn, tiny_k31, IDS, on_the_cpu, *ASCEND, *layout.split())


@on_a3
@pytest.mark.parametrize("name", K31_MODELS | RECORDED_MODELS)
def test_other_shapes(cairn, tmp_path, chip, name):
    model = (K31_MODELS | RECORDED_MODELS)[name]
    model.write(tmp_path)
    want = score(cairn, tmp_path, model.ids, "--precision", "exact", "--greedy", 3)
    assert_exact(cairn, tmp_path, model.ids, want, *ASCEND)


@pytest.mark.parametrize("chip", [A3, CHIP_950], indirect=True)
@pytest.mark.parametrize("name", K31_MODELS | RECORDED_MODELS)
def test_other_shapes_in_the_default_precision(cairn, tmp_path, chip, name):
    """Each fused operator either takes a shape or leaves it to the composed form."""
    model = (K31_MODELS | RECORDED_MODELS)[name]
    model.write(tmp_path)
    want = score(cairn, tmp_path, model.ids, "--precision", "exact") | {"ids": model.ids}
    assert median(errors([want], lambda ids: score(cairn, tmp_path, ids, *ASCEND, "--greedy", 2))) <= 0.1


@pytest.mark.parametrize("flags", ["", "--no-fuse all", "--no-fuse routing", ALL_FIVE])
def test_tiny_k31_in_the_default_precision(cairn, tiny_k31, chip, flags):
    """The limit is the CPU's."""
    found = errors([TINY_K31_CASES["long"]], lambda ids: score(cairn, tiny_k31, ids, *ASCEND, *flags.split()))
    assert median(found) <= 0.30


@on_a3
@pytest.mark.parametrize(("quantize", "limit"), [("none", 0.03), ("q8", 0.125)])
def test_smollm2_in_the_default_precision(cairn, smollm2, chip, quantize, limit):
    """A matrix product takes BF16 inputs, which are coarser than the CPU's 16-bit integers."""
    flags = [*ASCEND, "--quantize", quantize]
    assert mean(errors([*SMOLLM2_CASES.values()], lambda ids: score(cairn, smollm2, ids, *flags))) <= limit


def test_the_doctor_checks_every_operator_against_the_cpu(cairn, chip):
    report = cairn.json("doctor", *ASCEND)
    assert (report["ok"], report["chip"], report["cann_version"]) == (True, chip, "9.2.0")
    assert 0 < report["free_memory_bytes"] <= report["total_memory_bytes"]
    passed = {check["name"] for check in report["checks"] if check["outcome"] == "ok"}
    for name in ["KDA, prefill at the gate's extremes", "sparse attention", "experts, MXFP4"]:
        assert {f"{name} (exact)", f"{name} (fast)"} <= passed
    skipped = {check["name"].split()[1] for check in report["checks"] if check["outcome"] != "ok"}
    assert skipped == {"dispatch"} | (set() if chip == CHIP_950 else {"conv", "residuals"})


@pytest.mark.parametrize(
    ("operator", "case"), [("aclnnTanh", "gated linear"), ("aclnnCumsum", "KDA, prefill")]
)
def test_the_doctor_finds_a_wrong_operator(cairn, operator, case):
    report = cairn("doctor", *ASCEND, env=standin_env(skew=operator), status=1).stdout
    assert f"failed   {case} (exact): error ".lower() in report.lower()
    assert "has never run on an NPU" in report


def test_the_context_ends_where_f32_stops_counting(cairn, tmp_path):
    text = changed(PERIOD, SLICES["million"] | {"max_position_embeddings": 1 << 25})
    write_json(tmp_path / "config.json", k31_config(text))
    flags = ["--random-weights", "--ids", "1,2", "--max-context", (1 << 24) + 1]
    message = cairn("score", tmp_path, *flags, *ASCEND, env=standin_env(), status=2).stderr
    assert "the device's longest context is 16777216 tokens" in message


def test_a_model_without_pages_has_its_whole_context(cairn, tmp_path):
    layers = {"linear_attn_config": {"kda_layers": [1, 2, 3, 4], "full_attn_layers": []}, "dsa_config": None}
    write_json(tmp_path / "config.json", k31_config(changed(changed(PERIOD, SLICES["million"]), layers)))
    flags = ["--random-weights", "--prompt", 200, "--generate", 1]
    assert cairn.json("bench", tmp_path, *flags, *ASCEND, env=standin_env())["decode_tokens_per_s"] > 0
