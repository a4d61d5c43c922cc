"""`cairn plan` on configs alone: its totals, its search, its times and its refusals."""

import functools
import os
import re
import shutil

import pytest

import plan_tables
from checkpoint_files import write_json
from report import around_table
from support.mock_hub import NAME, MockHub

GIB = 2**30
A3 = ("--hardware", "ascend-a3")
DT = ("--hardware", "ascend-950dt")
MILLION = ("--context", "1M", "--concurrency", 32)


@pytest.fixture(scope="module")
def configs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("configs")
    plan_tables.write_configs(folder)
    return folder


@pytest.fixture(scope="module")
def k31(cairn, configs):
    return functools.cache(lambda *flags: cairn.json("plan", configs / "k31", *flags))


def best(report):
    return report["layouts"][0]


def likely(layout, key):
    return layout[key]["likely"]


def test_totals_are_those_published(k31, cairn, configs):
    model = k31(*DT, "--tp", 32)["model"]
    assert {part["name"]: (part["parameters"], part["bytes"]) for part in model["parts"]} == {
        "routed_experts": (2_722_740_830_208, 1_446_456_066_048),
        "kda": (30_618_088_704, 61_258_257_408),
        "shared_experts": (12_155_092_992, 24_310_185_984),
        "attention": (5_572_706_304, 11_145_412_608),
        "latent_projections": (4_727_310_336, 9_454_620_672),
        "embedding": (1_174_405_120, 2_348_810_240),
        "head": (1_174_405_120, 2_348_810_240),
        "dense_ffn": (726_663_168, 1_453_326_336),
        "routers": (590_955_008, 1_182_074_880),
        "indexers": (178_526_208, 357_052_416),
        "norms": (4_021_248, 8_042_496),
        "vision": (447_358_976, 894_717_952),
    }
    sums = ("text", "total", "dense_per_token", "experts_per_token", "active_per_token")
    assert [tuple(model[name].values()) for name in sums] == [
        (2_779_663_004_416, 1_560_322_659_328),
        (2_780_110_363_392, 1_561_217_377_280),
        (55_747_769_088, 111_517_783_040),
        (48_620_371_968, 25_829_572_608),
        (104_368_141_056, 137_347_355_648),
    ]
    assert model["cache_bytes_per_token_in"] == {"f32": 67_584, "bf16": 33_792}
    assert (model["cache_bytes_per_token"], model["state_bytes_per_sequence"]) == (33_792, 464_633_856)
    k3 = cairn.json("plan", configs / "k3", *DT, "--tp", 32)["model"]
    assert (k3["text"]["parameters"], k3["cache_bytes_per_token"]) == (2_779_484_478_208, 27_648)


def test_totals_of_kimi_linear(cairn, shared_data):
    model = cairn.json("plan", shared_data / "configs/kimi-linear-48b.json", *DT)["model"]
    assert (model["text"]["parameters"], model["cache_bytes_per_token"]) == (49_122_681_728, 8_064)


def stored_bytes(folder):
    shards = list(folder.glob("*.safetensors"))
    return sum(p.stat().st_size - 8 - int.from_bytes(p.open("rb").read(8), "little") for p in shards)


@pytest.mark.parametrize("model", ["tiny_k31", "smollm2", "smolvlm"])
def test_a_config_alone_gives_the_checkpoints_size(cairn, model, request, tmp_path):
    folder = request.getfixturevalue(model)
    shutil.copy(folder / "config.json", tmp_path)
    for name in (tmp_path, tmp_path / "config.json"):
        report = cairn.json("plan", name, *A3, "--quantize", "q8")
        assert report["model"]["total"]["bytes"] == stored_bytes(folder)
        assert best(report)["command"] == f"cairn serve {tmp_path} --device ascend --quantize q8"


def test_a_hub_name_fetches_only_the_config(cairn, tiny_k31, tmp_path):
    others = {
        name: None for name in os.environ if name.startswith(("HF_", "HUGGING")) or "proxy" in name.lower()
    }
    with MockHub({path.name: path.read_bytes() for path in tiny_k31.iterdir()}) as hub:
        env = others | {"HF_ENDPOINT": hub.url, "HF_HOME": tmp_path, "HOME": tmp_path}
        assert f"serve {NAME} " in best(cairn.json("plan", NAME, *A3, env=env))["command"]
        assert {seen.path.rpartition("/")[2] for seen in hub.downloads()} == {"config.json"}


def test_the_search_covers_every_axis_best_first(k31):
    report = k31(*DT, "--devices", 64, "--context", "128k", "--concurrency", 32, "--tpot", "45ms")
    layouts = report["layouts"]
    for axis in ("tp", "pp", "dp", "ep", "cp"):
        assert len({layout[axis] for layout in layouts}) > 3
    for layout in layouts:
        tp, pp, dp, ep, cp = (layout[axis] for axis in ("tp", "pp", "dp", "ep", "cp"))
        assert (tp * pp * dp, tp * dp % ep, tp % cp, sum(layout["stage_layers"])) == (64, 0, 0, 93)
        assert sum(row["ranks"] for row in layout["memory"]) == 64
        assert layout["weight_bytes_per_device"] * 64 > report["model"]["total"]["bytes"]
        assert ("command" in layout) == layout["fits"] == ("why" not in layout)
        if layout["fits"]:
            assert layout["meets_limits"] == (likely(layout, "tpot_s") <= 0.045)
            assert layout["peak_memory_bytes"] <= layout["memory_limit_bytes"]
            assert layout["cache_tokens"] >= 32 * 131072
            assert max(sum(row["parts"].values()) for row in layout["memory"]) <= layout["memory_limit_bytes"]
            assert layout["tpot_s"]["bound"] <= layout["tpot_s"]["low"] < layout["tpot_s"]["high"]
    standings = [(not layout["fits"], not layout["meets_limits"]) for layout in layouts]
    assert standings == sorted(standings)
    assert len(set(standings)) == 3
    rates = [likely(layout, "tokens_per_s") for layout in layouts if layout["meets_limits"]]
    assert rates == sorted(rates, reverse=True)
    assert (
        best(
            k31(*DT, "--context", "128k", "--concurrency", 32, "--tpot", "45ms", *layouts[0]["flags"].split())
        )
        == layouts[0]
    )

    curve = layouts[0]["curve"]
    assert [point["concurrency"] for point in curve[:6]] == [1, 2, 4, 8, 16, 32]
    assert likely(curve[5], "tpot_s") == likely(layouts[0], "tpot_s") > likely(curve[0], "tpot_s")
    assert report["pools"]
    for pools in report["pools"]:
        assert pools["prefill"]["devices"] + pools["decode"]["devices"] == 64
        assert pools["prefill"]["devices"] % 8 == 0


def test_without_a_count_it_finds_the_fewest(k31):
    count = k31(*DT, *MILLION)["workload"]["devices"]
    assert best(k31(*DT, *MILLION))["fits"]
    assert not best(k31(*DT, *MILLION, "--devices", count - 1))["fits"]
    quick = k31(*DT, *MILLION, "--ttft", "1min")
    assert quick["workload"]["devices"] > count
    assert likely(best(quick), "ttft_s") <= 60


def test_the_fewest_need_not_be_whole_nodes(k31):
    question = ("--hardware", "h100", "--context", "1M", "--concurrency", 100)
    count = k31(*question)["workload"]["devices"]
    assert count > 64
    assert count % 8
    assert not best(k31(*question, "--devices", count - 1))["fits"]


def test_widened_experts_are_explained(k31):
    def notes(*flags):
        return " ".join(k31(*flags, "--tp", 32, "--memory", "200G")["notes"])

    assert "widened without loss, from 1.45 TB to 2.89 TB" in notes(*A3)
    for flags in (DT, (*A3, "--experts", "int4"), ("--hardware", "h200")):
        assert "widened" not in notes(*flags)


def test_when_nothing_fits_it_says_by_how_much_and_what_would(k31):
    question = (*A3, "--devices", 64, *MILLION, "--text-only")
    report = k31(*question)
    nearest = best(report)
    assert not any(layout["fits"] for layout in report["layouts"])
    assert nearest["missing_bytes"] == min(layout["missing_bytes"] for layout in report["layouts"])
    enough = nearest["memory_limit_bytes"] + nearest["missing_bytes"]
    for memory, fits in ((enough, True), (enough - 10**7, False)):
        assert best(k31(*question, *nearest["flags"].split(), "--memory", memory))["fits"] == fits
    remedies = {remedy["flags"].split()[0]: remedy for remedy in report["remedies"]}
    assert set(remedies) >= {"--experts", "--cache-type", "--concurrency", "--context", "--devices"}
    for remedy in remedies.values():
        assert best(k31(*question, *remedy["flags"].split(), *remedy["layout"]["flags"].split()))["fits"]


def test_the_search_passes_over_forms_of_the_experts_that_the_model_refuses(cairn, tiny_k31):
    """So many users need more ranks than one of tiny-k31's experts can be cut among."""
    question = (*A3, "--devices", 1, "--context", "1M", "--concurrency", 4096)
    remedies = cairn.json("plan", tiny_k31, *question)["remedies"]
    more = next(remedy for remedy in remedies if remedy["flags"].startswith("--devices"))
    layout = (*more["flags"].split(), *more["layout"]["flags"].split())
    assert best(cairn.json("plan", tiny_k31, *question, *layout))["fits"]


def test_only_cp_and_dp_divide_the_cache(k31):
    def tokens(*flags, context="1M"):
        return best(k31(*DT, "--text-only", "--tp", 32, "--ep", 32, "--context", context, *flags))[
            "cache_tokens"
        ]

    layout = best(k31(*DT, "--text-only", "--tp", 32, "--ep", 32, "--context", "1M"))
    fixed = plan_tables.fixed_bytes(layout)
    per_token = 33_792 + 464_633_856 / 32 / 2**20
    assert tokens() == pytest.approx((layout["memory_limit_bytes"] - fixed) / per_token, abs=1)
    assert 7.5 < tokens("--cp", 8) / tokens() < 8
    assert tokens(context=1024) < 0.75 * tokens(), "each sequence also has a state"


def test_each_communicator_has_a_buffer(cairn, configs):
    def collectives(*flags, size=None):
        report = cairn.json("plan", configs / "k31", *DT, *flags, env={"HCCL_BUFFSIZE": size})
        return best(report)["memory"][0]["parts"]["collectives"] / 2**20

    assert collectives("--tp", 32) == 200
    assert collectives("--tp", 8, "--cp", 2, "--dp", 2, "--pp", 2, "--ep", 16, size=50) == 5 * 50


def test_the_bound_of_one_token_is_the_time_to_read_its_weights(k31):
    layout = best(k31("--hardware", "h200", "--tp", 1, "--memory", "2T", "--context", 2))
    assert layout["tpot_s"]["bound"] == pytest.approx((137_347_355_648 + 2 * 464_633_856) / 4.8e12, rel=1e-3)


def test_the_indexer_grows_with_the_context_and_cp_divides_it(k31):
    def bound(context, cp):
        return best(k31(*DT, "--tp", 32, "--context", context, "--cp", cp))["tpot_s"]["bound"]

    for cp in (1, 8):
        assert bound("1M", cp) - bound("512k", cp) == pytest.approx(
            2**19 * 24 * 128 * 2 / 4e12 / cp, rel=1e-3
        )


def test_collectives_cross_real_links(k31):
    def slowing(*layout):
        fast, slow = (
            best(k31("--hardware", name, *layout)) for name in ("ascend-950dt", "ascend-950dt-roce")
        )
        return likely(slow, "ttft_s") / likely(fast, "ttft_s")

    assert slowing("--tp", 32, "--ep", 32) > slowing("--tp", 8, "--pp", 4) > slowing("--pp", 32) >= 1


def test_a_pipeline_needs_requests_to_fill_it(k31):
    alone, full = (best(k31(*DT, "--tp", 8, "--pp", 4, "--concurrency", n)) for n in (1, 4))
    assert "stages idle 75%" in alone["tpot_s"]["limit"]
    assert 3.5 < likely(full, "decode_tokens_per_s") / likely(alone, "decode_tokens_per_s") <= 4


def test_whole_experts_are_loaded_unevenly(k31):
    sliced, whole = (best(k31("--hardware", "h200", "--tp", 16, "--ep", ep))["tpot_s"] for ep in (1, 16))
    assert whole["bound"] == pytest.approx(sliced["bound"])
    assert whole["likely"] > 1.02 * sliced["likely"]


def test_gpus_are_only_for_comparison(cairn, configs, tmp_path):
    flags = ("plan", configs / "k31", "--hardware", "b300", "--devices", 8)
    assert "does not run on GPUs" in cairn(*flags, "--html", tmp_path / "plan.html").stdout
    assert "does not run on GPUs" in (tmp_path / "plan.html").read_text()
    assert "command" not in best(cairn.json(*flags))


@pytest.mark.parametrize(
    ("flags", "key", "value"),
    [
        (("--context", "128k"), "context", 131072),
        (("--context", "1,048,576"), "context", 2**20),
        (("--max-context", "64K"), "context", 65536),
        (("--prompt", "4k", "--generate", "100"), "context", 4196),
        (("--tpot", "50 ms"), "tpot_s", 0.05),
        (("--ttft", "2.5"), "ttft_s", 2.5),
    ],
)
def test_sizes_as_people_type_them(k31, flags, key, value):
    assert k31(*DT, "--tp", 32, *flags)["workload"][key] == value


def test_memory_as_people_type_it(k31):
    for text, size in (("64GiB", 64 * GIB), ("64 GB", 64 * 10**9)):
        assert best(k31(*DT, "--tp", 32, "--memory", text))["memory_limit_bytes"] == size


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--hardware ascend-a4", "ascend-a3"),
        ("--tp 8 --cp 3", r"--cp .* must divide --tp.* that work are: --tp"),
        ("--tp 16 --devices 24", r"the 24 of --devices.* that work are"),
        ("--stage-layers 50,50", "the model has 93"),
        ("--devices 997", r"--devices is 997.* choose \d+ or \d+"),
        ("--devices 0", "--devices must be"),
        ("--context 2M", "--context is 2097152.* 1048576"),
        ("--context lots", "--context must be"),
        ("--context 4k --prompt 4k", "--prompt and --generate"),
        ("--tpot fast", "--tpot must be a time"),
        ("--ttft -1", "--ttft must be a time"),
        ("--hardware h200 --experts int4", "--experts int4 does not go with"),
        ("--device cpu", "--device cpu does not go with"),
        ("--profile k31/config.json", "--profile takes .* version"),
        ("--profile absent.json", "--profile takes .*absent.json"),
    ],
)
def test_bad_input(cairn, configs, flags, message):
    done = cairn("plan", "k31", *DT, *flags.split(), cwd=configs, status=2)
    assert re.search(message, done.stderr), done.stderr
    assert not done.stdout


def test_a_profile_scales_the_times(cairn, tiny_k31, tmp_path):
    """A profile predicts its own run, and one of a machine that is ten times as slow predicts that."""
    work = ("--prompt", 64, "--generate", 8, "--threads", 1)
    profile = cairn.json("profile", tiny_k31, *work)
    for slowing in (1, 10):
        for row in profile["operators"]:
            row["time_s"] *= slowing
            row["memory_share"] /= slowing
            row["arithmetic_share"] /= slowing
        write_json(tmp_path / "profile.json", profile)
        report = cairn.json("plan", tiny_k31, *work, "--profile", tmp_path / "profile.json")
        assert report["hardware"]["calibrated"]
        for phase, key, n_steps in (("prefill", "ttft_s", 1), ("decode", "tpot_s", 8)):
            rows = [row for row in profile["operators"] if row["phase"] == phase]
            total = sum(row["time_s"] for row in rows if row["name"] not in ("upload", "download"))
            assert likely(best(report), key) == pytest.approx(total / n_steps, rel=0.15)
    refusal = cairn("plan", tiny_k31, *A3, "--profile", tmp_path / "profile.json", status=2)
    assert "was taken on a CPU" in refusal.stderr


def test_advice_for_this_machine(cairn, smollm2):
    roomy = cairn.json("plan", smollm2, "--devices", 1, "--context", 256)
    assert re.search("no need for streaming.*--quantize q8.*NUMA", " ".join(roomy["advice"]))
    tight = cairn.json("plan", smollm2, "--devices", 1, "--context", 256, "--memory", "280M")
    assert not best(tight)["fits"]
    assert best(tight)["disk_bytes_per_token"] > 0
    assert re.search("will be streaming.*With --quantize q4 all the weights stay", " ".join(tight["advice"]))


def test_the_docs_are_current_and_no_published_step_beats_the_bound(cairn, monkeypatch):
    monkeypatch.delenv("HCCL_BUFFSIZE", raising=False)
    for page, name, text in plan_tables.sections(cairn.path):
        before, after = around_table(page, name)
        assert page.read_text() == f"{before}\n\n{text}\n\n{after}", "run bench/plan_tables.py"
