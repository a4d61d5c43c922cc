"""What the Ascend back end asks of the device in a step, by the stand-in's counts."""

from collections import Counter

import pytest

from checkpoint_files import write_json
from make_slice import PERIOD, SLICES, changed, k31_config
from support.ascend import CHIP_950, CHIPS, standin_env, totals, waits

EVERY_STEP = {"SituGlu", "LightningIndexer", "SparseFlashAttention", "MoeGatingTopK"}
ROUTING = {"MoeInitRoutingV3", "MoeFinalizeRoutingV2"}
EXCHANGE = {"MoeDistributeDispatchV2", "MoeDistributeCombineV2"}


def slice_config(folder, changes):
    folder.mkdir()
    write_json(folder / "config.json", k31_config(changed(PERIOD, changes)))
    return folder


def last_steps(cairn, model, chip, folder, n_steps, *flags):
    """For each rank, the records of the benchmark's last steps."""
    folder.mkdir()
    env = standin_env(chip, counts=folder)
    done = cairn("bench", model, "--device", "ascend", "--random-weights", *flags, env=env)
    assert "warning" not in done.stderr
    assert not any(sum(total["leaks"].values()) or total["refusals"] for total in totals(folder))
    ranks = [[wait for wait in process if wait["phase_two"]][-n_steps:] for process in waits(folder)]
    return [steps for steps in ranks if steps]


def ran(step):
    return Counter({name.removeprefix("aclnn"): count for name, count in step["kernels"].items()})


def fused_on(chip, is_prefill):
    names = EVERY_STEP | {"ChunkKdaFwd" if is_prefill else "RecurrentKda"}
    if chip != CHIP_950:
        return names | {"GroupedMatmulV5", "AddRmsNorm"}
    conv = "CausalConv1dFn" if is_prefill else "CausalConv1dUpdate"
    return names | {"GroupedMatmulWeightNz", "BlockAttnResPrepare", "BlockAttnResUpdate", conv}


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("layout", ["", "--tp 2 --cp 2"])
def test_fused_operators_run_on_deep_past_the_selection(cairn, tmp_path, chip, layout):
    deep = slice_config(tmp_path / "deep", SLICES["deep"])
    flags = ["--depth", 2200, "--prompt", 9, "--generate", 1, *layout.split()]
    ranks = last_steps(cairn, deep, chip, tmp_path / "counts", 2, *flags)
    assert len(ranks) == (2 if layout else 1)
    for prefill, decode in ranks:
        assert not (fused_on(chip, True) | ROUTING) - set(ran(prefill))
        assert not (fused_on(chip, False) | ROUTING) - set(ran(decode))
        assert ran(prefill)["ChunkKdaFwd"] == ran(decode)["RecurrentKda"] == 3


@pytest.mark.parametrize("chip", CHIPS)
def test_the_prolog_and_the_exchange_run_at_the_real_widths(cairn, tmp_path, chip):
    """One sparse layer of `wide`, with the 16 experts that a token chooses."""
    kinds = {"kda_layers": [], "full_attn_layers": [1]}
    changes = {"num_hidden_layers": 1, "linear_attn_config": kinds, "dsa_config": {"dsa_layers": [1]}}
    wide = slice_config(tmp_path / "wide", changes | {"num_experts": 16})
    flags = ["--tp", 2, "--ep", 2, "--prompt", 3, "--generate", 1]
    ranks = last_steps(cairn, wide, chip, tmp_path / "counts", 2, *flags)
    assert len(ranks) == 2
    for step in ranks[0] + ranks[1]:
        assert [ran(step)[name] for name in ["MlaPrologV4WeightNz", *EXCHANGE]] == [1, 1, 1]


def test_a_flag_turns_fused_operators_off(cairn, tmp_path):
    deep = slice_config(tmp_path / "deep", SLICES["deep"])
    flags = ["--prompt", 2, "--generate", 1, "--no-fuse"]
    [[some]] = last_steps(cairn, deep, CHIP_950, tmp_path / "some", 1, *flags, "kda-step,residuals")
    gone = fused_on(CHIP_950, False) - set(ran(some))
    assert gone == {"RecurrentKda", "BlockAttnResPrepare", "BlockAttnResUpdate"}
    assert ran(some)["AddRmsNorm"] > 0  # which the larger fusion had included
    [[none]] = last_steps(cairn, deep, CHIP_950, tmp_path / "none", 1, *flags, "all")
    assert not (fused_on(CHIP_950, False) | ROUTING) & set(ran(none))


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize(
    "flags", ["", "--precision exact", "--cache-type int8", "--tp 2 --dp 2 --ep 4 --cp 2"]
)
def test_a_steady_decode_step_only_queues_what_was_prepared(cairn, tiny_k31, tmp_path, chip, flags):
    batch, vocabulary = 4, 512
    counts = ["--prompt", 70, "--generate", 6, "--batch", batch]
    for steps in last_steps(cairn, tiny_k31, chip, tmp_path / "counts", 5, *counts, *flags.split()):
        assert len(steps) == 5
        for step in steps:
            assert step["synchronisations"] == 1
            assert step["allocations"] == step["host_allocations"] == step["blocking_copies"] == 0
            assert not step["phase_one"]
            assert 0 < step["bytes_to_device"] < 100 * batch
            assert step["copies_to_host"] == 1
            assert 0 < step["bytes_to_host"] <= 4 * vocabulary * batch
