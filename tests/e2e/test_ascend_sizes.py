"""The Ascend back end past one turn of its loops over tiles, and at the fused operators' widths."""

import shutil
from statistics import median

import numpy as np
import pytest

from accuracy import errors
from make_slice import changed
from support.ascend import A2, A3, CHIP_950, standin_env
from support.completions import complete, random_ids, together
from support.scoring import assert_exact, score
from support.server import Server
from support.tiny_models import K31, LLAMA, TinyModel, indexer, kda, mla

ASCEND = ["--device", "ascend"]
NARROW_LLAMA = LLAMA | {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 8192,
}
ONE_LAYER = changed(
    K31,
    {"num_hidden_layers": 1, "hidden_size": 32, "q_lora_rank": 16, "kv_lora_rank": 16}
    | mla(1, 8, 8, 8)
    | kda(3, 24, 4, kda_layers=[], full_attn_layers=[1])
    | indexer(2, 8, dsa_layers=[1]),
)
MANY_EXPERTS = changed(
    ONE_LAYER,
    {"first_k_dense_replace": 0, "num_experts": 64, "num_experts_per_token": 16}
    | {"moe_intermediate_size": 64, "routed_expert_hidden_size": 64},
)
MANY_KDA_HEADS = changed(
    ONE_LAYER,
    {"num_hidden_layers": 2, "first_k_dense_replace": 2, "dsa_config": None}
    | kda(64, 16, 4, kda_layers=[1], full_attn_layers=[2]),
)


def use_chip(monkeypatch, chip):
    for name, value in standin_env(chip).items():
        monkeypatch.setenv(name, value)


def on_the_cpu(cairn, folder, model, ids=None):
    model.write(folder)
    ids = ids or model.ids
    return score(cairn, folder, ids, "--precision", "exact", "--greedy", 2) | {"ids": ids}


@pytest.mark.parametrize(
    "model",
    [
        pytest.param(TinyModel(NARROW_LLAMA, n_tokens=4300), id="4096-keys-of-attention"),
        pytest.param(TinyModel(MANY_EXPERTS, n_tokens=1100), id="39-experts"),
        pytest.param(TinyModel(MANY_KDA_HEADS, n_tokens=550), id="512-rows-of-kda"),
    ],
)
def test_composed_operators_past_one_tile(cairn, tmp_path, monkeypatch, model):
    use_chip(monkeypatch, A3)
    assert_exact(cairn, tmp_path, model.ids, on_the_cpu(cairn, tmp_path, model), *ASCEND, "--chunk", 2048)


def test_the_composed_indexer_past_one_tile(cairn, tmp_path, monkeypatch):
    """A first layer's key depends only on its token, and ties go to the earliest. So for any key of the
    second tile to be chosen, its tokens must be new."""
    use_chip(monkeypatch, A3)
    generator = np.random.default_rng(0)
    ids = [*generator.integers(50, size=8192).tolist(), *generator.integers(50, 101, size=150).tolist()]
    want = on_the_cpu(cairn, tmp_path, TinyModel(ONE_LAYER), ids)
    assert_exact(cairn, tmp_path, ids, want, *ASCEND, "--chunk", 2048)


@pytest.mark.parametrize(("chip", "flags"), [(A3, ""), (CHIP_950, "--no-fuse routing")])
def test_grouped_experts_past_one_tile(cairn, tmp_path, monkeypatch, chip, flags):
    """With 16 experts a token, a tile has 1,024 rows."""
    use_chip(monkeypatch, chip)
    want = on_the_cpu(cairn, tmp_path, TinyModel(MANY_EXPERTS, n_tokens=1100))
    found = errors([want], lambda ids: score(cairn, tmp_path, ids, *ASCEND, "--chunk", 2048, *flags.split()))
    assert max(median(found[:1024]), median(found[1024:])) <= 0.02


@pytest.mark.parametrize("flags", ["--precision exact", "--quantize q8"])
def test_a_matrix_past_one_tile(cairn, tmp_path, monkeypatch, flags):
    """A tile has 131,072 of these rows when they are widened, and under 65,536 in the fused product."""
    use_chip(monkeypatch, A3)
    model = TinyModel(LLAMA | {"vocab_size": 140000, "num_hidden_layers": 1})
    want = on_the_cpu(cairn, tmp_path, model, [0, 65000, 66000, 131071, 131072, 139999])
    found = errors([want], lambda ids: score(cairn, tmp_path, ids, *ASCEND, *flags.split()))
    assert max(found) <= (0.05 if "q8" in flags else 1e-3)


@pytest.mark.parametrize(
    ("chip", "flags"),
    [
        (A3, ""),
        (A2, "--tp 3 --cp 3"),
        (CHIP_950, "--tp 2 --cp 2 --chunk 67"),
        (A3, "--no-fuse indexer"),
        (A3, "--no-fuse attention --tp 2 --cp 2"),
    ],
)
def test_fused_operators_drop_the_keys_that_the_cpu_drops(cairn, tmp_path, monkeypatch, chip, flags):
    """At the widths that they insist on, and with head counts that must be padded."""
    use_chip(monkeypatch, chip)
    real_widths = {"kv_lora_rank": 512} | mla(3, 32, 64, 32) | indexer(5, 128, index_topk=32)
    text = changed(ONE_LAYER, real_widths)
    want = on_the_cpu(cairn, tmp_path, TinyModel(text, n_tokens=260))
    found = errors([want], lambda ids: score(cairn, tmp_path, ids, *ASCEND, *flags.split()))
    assert median(found[-100:]) <= 0.02

    keeps_all = TinyModel(changed(text, indexer(5, 128, index_topk=512)), n_tokens=260)
    (tmp_path / "all").mkdir()
    undropped = on_the_cpu(cairn, tmp_path / "all", keeps_all)["prompt_logprobs"]
    assert median(np.abs(np.subtract(undropped, want["prompt_logprobs"]))[-100:]) > 0.1


@pytest.mark.parametrize(("chip", "flags"), [(A3, ""), (CHIP_950, "--tp 2 --cp 2")])
def test_fused_states_follow_their_sequences(cairn, tiny_k31, tmp_path, monkeypatch, chip, flags):
    """Prefills and decodes share steps, and then go on from snapshots, in other slots."""
    use_chip(monkeypatch, chip)
    layers = {"vocab_size": 512, "num_hidden_layers": 2, "first_k_dense_replace": 2, "kv_lora_rank": 512}
    widths = kda(2, 128, 4, kda_layers=[1], full_attn_layers=[2]) | mla(2, 16, 64, 16)
    TinyModel(changed(K31, layers | widths | indexer(8, 128, dsa_layers=[2], index_topk=512))).write(tmp_path)
    for name in ["tiktoken.model", "tokenizer_config.json"]:
        shutil.copyfile(tiny_k31 / name, tmp_path / name)

    start = random_ids(150, 0)
    prompts = [start[:n] + random_ids(more, n) for n, more in [(0, 1), (3, 0), (65, 40), (129, 3), (150, 0)]]
    with Server(cairn, tmp_path, *ASCEND, "--chunk", 37, "--max-context", 512, *flags.split()) as server:
        firsts = together(lambda ids: complete(server, ids), prompts)
        longer = [ids + first.ids for ids, first in zip(prompts, firsts, strict=True)]
        seconds = together(lambda ids: complete(server, ids), longer)
    assert all(second.cached for second in seconds)
    for ids, result in zip(prompts + longer, firsts + seconds, strict=True):
        want = score(cairn, tmp_path, ids + result.ids, "--precision", "exact")["prompt_logprobs"]
        assert result.logprobs["token_logprobs"] == pytest.approx(want[-len(result.ids) :], abs=0.05)
