"""The prefix cache on disk."""

import json
import os
import resource
import shutil
import signal
import stat
import struct

import pytest

from load_clients import can_mount, on_small_disk
from support.ascend import A2, standin_env
from support.completions import assert_idle, changed_copy, cold, complete, computed, random_ids, together
from support.device import IS_CPU
from support.server import Server, wait_for

IDS = random_ids(300, "disk")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "my caché"


@pytest.fixture
def serve(cairn, tiny_k31, folder):
    return lambda *flags, model=tiny_k31, **options: Server(
        cairn, model, "--cache-dir", folder, *flags, **options
    )


def files_of(folder):
    return sorted((folder / "prefixes").iterdir())


def run_once(server, ids=IDS, **fields):
    with server:
        return complete(server, ids, **fields)


@pytest.mark.parametrize("model", ["tiny_k31", "smollm2"])
def test_after_a_restart_the_bits_are_the_same_and_the_work_is_saved(serve, request, model):
    model = request.getfixturevalue(model)
    first = run_once(serve(model=model))
    with serve("--threads", 1, "--chunk", 50, model=model) as server:
        again = complete(server, IDS)
        assert again == first
        assert again.cached >= (256 if model.name != "tiny-k31" else len(IDS) - 1)
        assert computed(server) == len(IDS) - again.cached + 7
        assert server.metrics()["cairn_disk_cached_tokens_total"] == again.cached

        longer = IDS + first.ids + [1, 2, 3]
        continued = complete(server, longer)
        assert continued.cached == len(IDS) + 7
        assert continued == cold(server, longer)
        assert_idle(server)


def test_finished_prefixes_survive_a_kill(serve, folder):
    server = serve().__enter__()
    first = complete(server, IDS)
    wait_for(lambda: sum(file.suffix == ".state" for file in files_of(folder)) == 2)
    server.process.send_signal(signal.SIGKILL)
    server.__exit__(True)
    (folder / "prefixes" / "unfinished").write_bytes(b"half a file")
    again = run_once(serve())
    assert (again, again.cached) == (first, len(IDS) - 1)
    assert not (folder / "prefixes" / "unfinished").exists()


def test_evicted_prefixes_come_back_after_their_pages_were_overwritten(serve, tiny_server):
    prompts = [random_ids(n, n) for n in (300, 257, 256, 129, 200, 65)]
    expected = [cold(tiny_server, ids) for ids in prompts]
    with serve("--cache-tokens", 640, "--max-sequences", 2, "--snapshot-memory", "300K") as server:
        for ids in prompts:
            complete(server, ids)
        again = together(lambda ids: complete(server, ids), prompts * 2)
        assert again == expected * 2
        assert [result.cached for result in again] == [len(ids) - 1 for ids in prompts] * 2
        assert server.metrics()["cairn_disk_cached_tokens_total"] > 600
        assert_idle(server)


def test_with_a_disk_preemption_recomputes_nothing(serve):
    with serve("--cache-tokens", 512, "--max-sequences", 2) as server:
        body = {"prompt": [random_ids(100, 1), random_ids(100, 2)], "max_tokens": 380, "ignore_eos": True}
        server.post("/v1/completions", body)
        assert server.metrics()["cairn_preemptions_total"] > 0
        assert computed(server) == 2 * (100 + 379)


def flip_a_bit(array):
    array.reshape(-1).view("uint8")[-2] ^= 1


def test_one_bit_anywhere_in_a_small_models_weights_makes_it_miss(serve, smollm2, tmp_path):
    edited = shutil.copytree(smollm2, tmp_path / "edited", copy_function=shutil.copyfile)
    run_once(serve(model=edited))
    assert run_once(serve(model=edited)).cached > 0
    with (edited / "model.safetensors").open("r+b") as shard:
        shard.seek(1_000_000)  # deep in the embedding
        [byte] = shard.read(1)
        shard.seek(-1, os.SEEK_CUR)
        shard.write(bytes([byte ^ 1]))
    assert run_once(serve(model=edited)).cached == 0


def test_it_is_tied_to_all_that_the_values_depend_on(serve, cairn, tiny_k31, tmp_path):
    run_once(serve())
    moved = shutil.copytree(tiny_k31, tmp_path / "moved", copy_function=shutil.copyfile)
    assert run_once(serve(model=moved)).cached == len(IDS) - 1

    config = json.loads((moved / "config.json").read_text())
    config["text_config"]["dsa_config"]["index_topk"] += 1
    (moved / "config.json").write_text(json.dumps(config))
    others = [
        serve(model=moved),
        serve("--precision", "exact" if IS_CPU else "fast"),
        serve("--quantize", "q8"),
        serve("--random-weights"),
    ]
    for name in ("embed_tokens.weight", "weight_packed", "weight_scale", "k_norm.bias"):
        others.append(serve(model=changed_copy(tiny_k31, tmp_path / name, name, flip_a_bit)))
    if not IS_CPU:
        others += [serve("--device", "cpu"), serve("--experts", "int4"), serve(env=standin_env(A2))]
    elif cairn.json("doctor")["cpu_path"] != "scalar":
        others.append(serve(env={"CAIRN_CPU": "scalar"}))
    assert [run_once(server).cached for server in others] == [0] * len(others)
    assert run_once(serve(), cache_salt="another tenant").cached == 0
    assert run_once(serve()).cached == len(IDS) - 1


def flip_at(offset):
    def damage(file):
        raw = bytearray(file.read_bytes())
        raw[offset] ^= 1
        file.write_bytes(raw)

    return damage


DAMAGES = {
    "payload": flip_at(-1),
    "version": flip_at(8),
    "key": flip_at(50),
    "short": lambda file: os.truncate(file, 1000),
    "empty": lambda file: os.truncate(file, 0),
}


@pytest.mark.parametrize("suffix", [".page", ".state"])
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_file_costs_only_a_recomputation(serve, folder, damage, suffix):
    first = run_once(serve())
    for file in files_of(folder):
        if file.suffix == suffix:
            DAMAGES[damage](file)
    with serve() as server:
        again = complete(server, IDS)
        assert (again, again.cached) == (first, 0)
        assert server.metrics()["cairn_disk_cache_errors_total"] == 1
        assert "is damaged" in server.log()
        assert_idle(server)
    healed = run_once(serve())
    assert (healed, healed.cached) == (first, len(IDS) - 1)


def test_the_folder_may_be_emptied_while_the_server_runs(serve, folder):
    first = run_once(serve())
    with serve() as server:
        shutil.rmtree(folder)
        assert complete(server, IDS) == first
        assert complete(server, IDS).cached == len(IDS) - 1


@pytest.mark.slow_on_standin
def test_it_stays_under_its_cap_and_keeps_the_newest(serve, folder):
    limit = 1 << 20
    prompts = [random_ids(300, seed) for seed in range(8)]
    with serve("--cache-dir-size", limit) as server:
        for ids in [*prompts[:-1], random_ids(3000, "larger than the cap"), prompts[-1]]:
            complete(server, ids)
    assert limit / 2 < sum(file.stat().st_size for file in files_of(folder)) <= limit
    with serve("--cache-dir-size", limit) as server:
        assert [complete(server, ids).cached for ids in (prompts[-1], prompts[0])] == [299, 0]
    with serve("--cache-dir-size", limit // 2):
        assert sum(file.stat().st_size for file in files_of(folder)) <= limit // 2


def test_a_disk_that_refuses_writes_harms_no_request(serve, folder, tiny_server):
    with serve() as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (20000, 20000))
        assert complete(server, IDS) == cold(tiny_server, IDS)
        wait_for(lambda: server.metrics()["cairn_disk_cache_errors_total"] > 0)
        assert complete(server, IDS).cached == len(IDS) - 1
        assert server.log().count("the disk cache") == 1
    assert files_of(folder) == []


def test_a_full_disk_makes_room_by_dropping_old_prefixes(serve, folder):
    folder.mkdir()
    if not can_mount(folder):
        pytest.skip("needs a mount namespace")
    wrapper = on_small_disk(folder, "1m")
    with serve("--cache-tokens", 384, "--max-sequences", 1, wrapper=wrapper) as server:
        prompts = [random_ids(300, seed) for seed in range(6)]
        results = [complete(server, ids) for ids in prompts]
        assert [complete(server, ids) for ids in prompts] == results
        assert "No space left" in server.log()
        wait_for(lambda: 0 < server.metrics()["cairn_disk_cache_bytes"] <= 1 << 20)


def test_files_are_private_versioned_and_hold_no_text(serve, folder):
    (folder / "prefixes").mkdir(parents=True)
    (folder / "prefixes" / "notes.txt").write_text("mine")
    run_once(serve(wrapper=["sh", "-c", 'umask 0; exec "$@"', "sh"]))
    assert (folder / "prefixes" / "notes.txt").read_text() == "mine"
    assert stat.S_IMODE((folder / "prefixes").stat().st_mode) == 0o700
    entries = [file for file in files_of(folder) if file.name != "notes.txt"]
    assert len(entries) == 4 + 2
    for file in entries:
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
        raw = file.read_bytes()
        magic, version, n_tokens, has_state, origin, key, size = struct.unpack_from("<8sIHH32s32sQ", raw)
        assert (magic, version, size) == (b"cairnpfx", 1, len(raw) - 96)
        assert file.name == f"{origin.hex()}-{key.hex()}-{n_tokens}.{'state' if has_state else 'page'}"
        assert struct.pack("<4i", *IDS[:4]) not in raw


def test_an_unusable_folder_is_refused_at_the_start(serve, cairn, tiny_k31, folder, tmp_path):
    def refusal(path):
        return cairn("serve", tiny_k31, "--port", 0, "--cache-dir", path, status=1, timeout=60).stderr

    with serve():
        assert "another cairn is using" in refusal(folder)
    (tmp_path / "file").write_text("")
    assert "--cache-dir" in refusal(tmp_path / "file")
