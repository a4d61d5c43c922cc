"""Long prompts, served: their progress, cancelling, what outlives a crash, and the benchmark's checks."""

import json
import re
import signal
import subprocess
import sys

import pytest

from checkpoint_files import write_json
from make_slice import PERIOD, SLICES, TOKEN_IDS, changed, k31_config, write_slice
from support.completions import body_for, cold, complete, computed, random_ids
from support.program import ROOT
from support.server import Server, wait_for

pytestmark = pytest.mark.cpu_only("the stand-in is too slow for so many tokens")

IDS = random_ids(100_000, "long")
LONGER = IDS * 10  # so that it is far from its end whenever a test stops it


@pytest.fixture(scope="module")
def million(tmp_path_factory):
    folder = tmp_path_factory.mktemp("million")
    write_slice("million", folder)
    return folder


@pytest.fixture(scope="module")
def serve(cairn, tmp_path_factory):
    """One narrow KDA layer, so that a token costs next to nothing at any depth."""
    layers = {"kda_layers": [1], "full_attn_layers": [], "num_heads": 1}
    narrow = {"num_hidden_layers": 1, "hidden_size": 32, "linear_attn_config": layers}
    text = changed(changed(PERIOD, SLICES["million"]), narrow) | TOKEN_IDS
    del text["dsa_config"]
    folder = tmp_path_factory.mktemp("recurrent")
    write_json(folder / "config.json", k31_config(text))
    return lambda *flags: Server(cairn, folder, "--random-weights", "--threads", 1, *flags)


def test_the_benchmarks_checks_pass_on_a_short_prompt(build_dir, million, tmp_path):
    command = [
        sys.executable,
        ROOT / "bench/million.py",
        "--tokens",
        6000,
        "--threads",
        2,
        "--million",
        million,
    ]
    command += ["--work", tmp_path, "--cairn", build_dir / "cairn"]
    command += ["--check-selection", build_dir / "tests/check_selection"]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("| ok |") == 7


@pytest.mark.parametrize("flags", [{"precision": "exact"}, {"cache_type": "bf16"}, {"cache_type": "int8"}])
def test_each_layer_selects_what_a_full_sort_does(build_dir, tiny_k31, tmp_path, flags):
    write_json(tmp_path / "body.json", {"messages": [{"role": "user", "content": str(IDS[:100])}]})
    command = [build_dir / "tests/check_selection", tiny_k31, json.dumps(flags), tmp_path / "body.json"]
    layers = json.loads(subprocess.check_output(command))["layers"]
    assert layers
    assert all(layer["keys"] > 10 * layer["top_k"] for layer in layers)
    assert all((layer["selected"], layer["wrong"]) == (layer["top_k"], 0) for layer in layers)


def test_an_idle_server_takes_no_memory_for_its_pages(cairn, million):
    with Server(cairn, million, "--memory", "1G") as server:
        metrics = server.metrics()
        assert metrics["cairn_cache_limit_tokens"] > 1 << 20
        pages_bytes = metrics['cairn_rank_cache_limit_bytes{rank="0"}']
        assert metrics["process_resident_memory_bytes"] < pages_bytes / 8


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # the client's, for the Completions API
def test_a_stream_and_the_log_show_the_progress(serve):
    with serve("--keep-alive", 0.01) as server:
        stream = server.post("/v1/completions", body_for(IDS, 1, stream=True))
        done = [int(n) for n in re.findall(rf"^: prefill (\d+)/{len(IDS)}\n\n", stream, re.MULTILINE)]
        assert len(done) > 1
        assert done == sorted(set(done))
        assert done[-1] < len(IDS)
        assert re.search(rf"^req_\w+ prefill \d+/{len(IDS)}, [\d.]+ tokens/s$", server.log(), re.MULTILINE)

        client = server.openai()
        chunks = client.completions.create(model="any", prompt=IDS[1:20000], max_tokens=1, stream=True)
        assert list(chunks)[-1].choices[0].finish_reason


@pytest.mark.parametrize("ending", ["the client leaves", "a shutdown", "a crash"])
def test_a_prefill_that_is_cut_short_keeps_what_it_had_finished(serve, tmp_path, ending):
    with serve("--cache-dir", tmp_path, "--drain-timeout", 0, "--chunk", 16) as server:
        client = server.send("POST", "/v1/completions", body_for(LONGER, 1))
        wait_for(lambda: 0 < server.metrics()["cairn_prompt_tokens_due"] < len(LONGER) - 1000)
        n_finished = computed(server)
        if ending == "the client leaves":
            client.close()
            server.wait_for_log(" 499 ")
            wait_for(lambda: server.metrics()["cairn_sequences_running"] == 0)
            n_finished = computed(server)
            assert server.metrics()["cairn_prompt_tokens_due"] == 0
        elif ending == "a crash":
            state = wait_for(lambda: next((tmp_path / "prefixes").glob("*.state"), None))
            n_finished = 32000
            wait_for(lambda: len(list(state.parent.glob("*.page"))) >= (1 << 15) // 64)
            server.process.kill()
            server.status = -signal.SIGKILL
    client.close()
    with serve("--cache-dir", tmp_path) as server:
        n_pages = len(list((tmp_path / "prefixes").glob("*.page")))
        ids = LONGER[: n_pages * 64 + 100]
        retry = complete(server, ids)
        assert n_finished <= retry.cached < len(ids)
        assert retry == cold(server, ids)
