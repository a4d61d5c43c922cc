"""--cache-type on the Ascend back end."""

from statistics import mean, median

import pytest

from accuracy import SMOLLM2_CASES, TINY_K31_CASES, errors
from make_slice import changed
from support.ascend import A2, A3, CHIP_950, CHIPS, standin_env, waits
from support.completions import body_for, changed_copy, complete, random_ids
from support.handover import Counters, answer, decoder, prefiller
from support.scoring import score
from support.server import Server
from support.tiny_models import K31, LLAMA, TinyModel, indexer, kda, mla

ASCEND = ["--device", "ascend"]
EXACT = ["--precision", "exact"]
INT8 = ["--cache-type", "int8"]
LONG = TINY_K31_CASES["long"]
BF16_NAN = 0x7FC0


@pytest.fixture(autouse=True)
def chip(request, monkeypatch):
    for name, value in standin_env(getattr(request, "param", A3)).items():
        monkeypatch.setenv(name, value)


def errors_on(cairn, model, cases, *flags):
    found = errors(cases, lambda ids: score(cairn, model, ids, *ASCEND, *flags))
    print(f"mean {mean(found):.2g}, median {median(found):.2g}")  # for docs/ascend.md
    return found


def on_the_cpu(cairn, model, ids, *flags):
    return score(cairn, model, ids, *EXACT, *flags) | {"ids": ids}


@pytest.mark.parametrize(
    ("precision", "cache_type", "least", "most"),
    [
        ("exact", "bf16", 0.002, 0.015),
        ("exact", "int8", 0.015, 0.06),
        ("fast", "bf16", 0, 0.03),
        ("fast", "int8", 0, 0.06),
    ],
)
def test_smollm2(cairn, smollm2, precision, cache_type, least, most):
    """Less than the least would mean a wider cache than was asked for."""
    flags = ["--precision", precision, "--cache-type", cache_type]
    assert least <= mean(errors_on(cairn, smollm2, [*SMOLLM2_CASES.values()], *flags)) <= most


@pytest.mark.parametrize(
    ("precision", "cache_type", "least", "most"),
    [
        ("exact", "bf16", 0.0002, 0.004),
        ("exact", "int8", 0.004, 0.04),
        ("fast", "bf16", 0, 0.3),
        ("fast", "int8", 0, 0.4),
    ],
)
def test_tiny_k31(cairn, tiny_k31, precision, cache_type, least, most):
    flags = ["--precision", precision, "--cache-type", cache_type]
    assert least <= median(errors_on(cairn, tiny_k31, [LONG], *flags)) <= most


@pytest.mark.parametrize(
    ("chip", "cache_type", "layout"),
    [
        (A3, "bf16", ""),
        (A2, "int8", ""),
        (A3, "int8", "--tp 2 --cp 2 --chunk 17"),
        (CHIP_950, "int8", "--tp 3"),
    ],
    indirect=["chip"],
)
def test_tiny_k31_rounds_as_on_the_cpu(cairn, tiny_k31, cache_type, layout):
    want = on_the_cpu(cairn, tiny_k31, LONG["ids"], "--cache-type", cache_type)
    found = errors_on(cairn, tiny_k31, [want], *EXACT, "--cache-type", cache_type, *layout.split())
    assert median(found) <= 3e-4


@pytest.mark.parametrize("layout", ["", "--tp 2", "--tp 2 --cp 2"])
def test_llama_rounds_as_on_the_cpu(cairn, tmp_path, layout):
    model = TinyModel(LLAMA, n_tokens=150)
    model.write(tmp_path)
    want = on_the_cpu(cairn, tmp_path, model.ids, *INT8)
    assert median(errors_on(cairn, tmp_path, [want], *EXACT, *INT8, *layout.split())) <= 1e-4


@pytest.mark.parametrize("layout", ["", "--tp 2 --cp 2"])
def test_at_the_real_widths_only_the_prolog_stays_fused(cairn, tmp_path, monkeypatch, layout):
    widths = {"num_hidden_layers": 1, "hidden_size": 1024, "q_lora_rank": 1536, "kv_lora_rank": 512}
    layers = kda(2, 16, 4, kda_layers=[], full_attn_layers=[1]) | mla(2, 128, 64, 32)
    selection = indexer(4, 128, dsa_layers=[1], index_topk=32)
    model = TinyModel(changed(K31, widths | layers | selection), n_tokens=150)
    model.write(tmp_path)
    want = on_the_cpu(cairn, tmp_path, model.ids, *INT8)
    (counts := tmp_path / "counts").mkdir()
    monkeypatch.setenv("ASCEND_STANDIN_COUNTS", str(counts))
    assert median(errors_on(cairn, tmp_path, [want], *INT8, *layout.split())) <= 0.02
    last_steps = [[wait for wait in process if wait["phase_two"]][-1:] for process in waits(counts)]
    ran = {name for steps in last_steps for step in steps for name in step["kernels"]}
    assert {"aclnnMlaPrologV4WeightNz", "aclnnRound"} <= ran
    assert not {"aclnnLightningIndexer", "aclnnSparseFlashAttention"} & ran


@pytest.mark.parametrize(
    ("chip", "cache_type"), [(A2, "bf16"), *((chip, "int8") for chip in CHIPS)], indirect=["chip"]
)
def test_the_doctor_checks_the_chosen_type(cairn, cache_type):
    checks = cairn.json("doctor", *ASCEND, "--cache-type", cache_type)["checks"]
    passed = {check["name"] for check in checks if check["outcome"] == "ok"}
    assert {"cache write (exact)", "cache write (fast)", "fusion prolog (aclnnMlaPrologV4WeightNz)"} <= passed
    given_way = {check["name"].split()[1] for check in checks if "an int8 cache" in check["detail"]}
    assert given_way == ({"indexer", "attention"} if cache_type == "int8" else set())


def test_the_doctor_finds_wrong_rounding(cairn):
    env = standin_env(skew="aclnnRound", skew_factor=0.99)
    report = cairn("doctor", *ASCEND, *INT8, "--no-fuse", "all", env=env, status=1).stdout
    assert "failed   cache write (exact): error " in report


@pytest.mark.parametrize("layout", ["", "--tp 2 --cp 2"])
def test_scales_follow_their_pages_into_copies_and_back_from_the_disk(cairn, tiny_k31, tmp_path, layout):
    flags = [*ASCEND, *INT8, "--cache-dir", tmp_path, *layout.split()]
    ids = random_ids(150, "disk")
    with Server(cairn, tiny_k31, *flags) as server:
        assert server.log().count("cannot read an int8 cache") == 1
        first = complete(server, ids)
        copied = complete(server, ids)
    with Server(cairn, tiny_k31, *flags) as server:
        restored = complete(server, ids)
    assert copied.cached == restored.cached == len(ids) - 1
    assert first == copied == restored


@pytest.mark.parametrize(("there", "here"), [("ascend", "cpu"), ("cpu", "ascend")])
def test_an_int8_cache_is_handed_between_devices(cairn, tiny_k31, there, here):
    ids = random_ids(200, "devices")
    with (
        prefiller(cairn, tiny_k31, "--device", there, *INT8) as prefill,
        decoder(cairn, tiny_k31, [prefill], "--device", here, *INT8) as decode,
    ):
        counters = Counters(decode)
        got = answer(decode, ids)
        assert (counters.outcomes(), counters["computed_tokens"]) == ({"done": 1}, 4)
    want = on_the_cpu(cairn, tiny_k31, ids + got.ids, *INT8)["prompt_logprobs"][-4:]
    assert got.logprobs["token_logprobs"] == pytest.approx(want, abs=0.01)


def test_a_nan_stays_one_in_an_int8_cache(cairn, tiny_k31, tmp_path):
    """Only the cache takes this NaN to the logits."""

    def poison(gain):
        gain.view("uint16")[3] = BF16_NAN

    model = changed_copy(tiny_k31, tmp_path / "model", "kv_a_layernorm.weight", poison)
    with Server(cairn, model, *ASCEND, *INT8) as server:
        assert "NaN" in server.post("/v1/completions", body_for([1, 2, 3]), status=500)["error"]["message"]
