"""The commands that `cairn plan` prints start servers with the budgets and the peaks that it said."""

import json
import shlex
import shutil
import socket

import pytest

from plan import MEMORY_TOLERANCE, command_words, device_peak, on_standin, started
from support.ranks import Job
from support.server import Server

pytestmark = pytest.mark.cpu_only("each test chooses its own device")


def assert_as_planned(announced, layout):
    keys = ("context_tokens", "cache_tokens", "sequences")
    assert [announced[key] for key in keys] == [layout["server"][key] for key in keys]
    assert announced["layout"] == {axis: layout[axis] for axis in announced["layout"]}


@pytest.fixture
def host_file(tmp_path):
    """Hosts of one core, so that each rank is on a node of its own."""
    host = {
        "kind": "cpu",
        "memory": "4 GiB",
        "bandwidth": "20 GB/s",
        "compute": {"f32": "0.1 TFLOPS"},
        "cores": 1,
    }
    path = tmp_path / "hosts.json"
    path.write_text(json.dumps(host))
    return path


@pytest.fixture
def long_model(tiny_k31, tmp_path):
    """Its context is so long that memory decides the size of the cache."""
    folder = shutil.copytree(tiny_k31, tmp_path / "it's a model")
    config = json.loads((folder / "config.json").read_text())
    config["text_config"]["max_position_embeddings"] = 2**20
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize(
    "flags",
    [
        "--tp 1 --memory 160M",
        "--tp 2 --cp 2 --memory 200M --concurrency 3 --context 4k",
        "--dp 2 --ep 2 --memory 190M --text-only --cache-type int8 --chunk 1k --draft 4",
        "--tp 1 --memory 1G --concurrency 600 --context 64",
    ],
)
def test_the_budget_is_the_servers(cairn, long_model, flags):
    layout = cairn.json("plan", long_model, "--threads", 1, *flags.split())["layouts"][0]
    assert sum(layout["memory"][0]["parts"].values()) <= layout["memory_limit_bytes"]
    assert "--context" in flags or layout["server"]["context_tokens"] < 2**20, "memory decides"
    with started(command_words(cairn.path, layout), {}) as announced:
        assert_as_planned(announced, layout)


def test_a_process_larger_than_its_estimate_gets_less_cache(cairn, long_model, shared_data):
    """With random weights the estimate has no tokenizer, but a server still reads one that is there."""
    config = json.loads((long_model / "config.json").read_text())
    config["text_config"]["vocab_size"] = 163840
    (long_model / "config.json").write_text(json.dumps(config))
    for name in ("tiktoken.model", "tokenizer_config.json"):
        shutil.copyfile(shared_data / "tokenizer" / name, long_model / name)
    flags = ("--random-weights", "--text-only", "--threads", 1, "--memory", "400M", "--chunk", 32)
    layout = cairn.json("plan", long_model, "--tp", 1, *flags)["layouts"][0]
    with started(command_words(cairn.path, layout), {}) as announced:
        assert announced["cache_tokens"] < layout["server"]["cache_tokens"]


def test_a_streamed_budget_is_the_servers(cairn, smollm2):
    layout = cairn.json("plan", smollm2, "--devices", 1, "--memory", "220M", "--context", 128)["layouts"][0]
    assert layout["disk_bytes_per_token"] > 0
    with started(command_words(cairn.path, layout), {}) as announced:
        assert_as_planned(announced, layout)


@pytest.mark.parametrize(("hardware", "flags"), [("ascend-a3", "--tp 1"), ("ascend-950dt", "--tp 2 --ep 2")])
def test_the_budget_and_the_peak_on_the_standin(cairn, tiny_k31, hardware, flags):
    question = ("--hardware", hardware, "--memory", "1200M", "--context", "2k", "--concurrency", 40)
    layout = cairn.json("plan", tiny_k31, *question, *flags.split())["layouts"][0]
    announced, peak = on_standin(cairn.path, hardware, layout)
    assert_as_planned(announced, layout)
    assert 1 <= device_peak(layout) / peak <= 1 + MEMORY_TOLERANCE


@pytest.mark.parametrize("flags", ["--tp 1", "--tp 2"])
def test_the_weights_and_the_peak_of_a_benchmark(cairn, smollm2, flags):
    """Without huge pages a run takes a few megabytes less, so bench/plan.py holds the upper limit closely."""
    work = ("--prompt", 64, "--generate", 2, *flags.split())
    real, layout = cairn.json("bench", smollm2, *work), cairn.json("plan", smollm2, *work)["layouts"][0]
    assert layout["weight_bytes_per_device"] == real["weight_bytes"]
    assert 1 <= layout["peak_memory_bytes"] / real["peak_memory_bytes"] <= 1 + 2 * MEMORY_TOLERANCE


def test_a_layout_across_nodes_starts_under_mpirun(cairn, tiny_k31, host_file, tmp_path):
    layout = cairn.json("plan", tiny_k31, "--hardware", host_file, "--pp", 2, "--memory", "300M")["layouts"][
        0
    ]
    words = command_words(cairn.path, layout)
    assert words[:5] == ["mpirun", "-n", "2", "--hostfile", "hosts"]
    (tmp_path / "hosts").write_text("localhost slots=2\n")
    words[4] = str(tmp_path / "hosts")
    with Job() as job:
        on_loopback = job.mpirun(2)
        settings = on_loopback[: on_loopback.index("mpirun")]
        as_root = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
        with started([*settings, *words], job.env | as_root) as announced:
            assert_as_planned(announced, layout)


@pytest.fixture
def port():
    """It stays bound, so that no other test is given it, but a server may listen on it."""
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


def test_pools_start_and_hand_over(cairn, long_model, host_file, port):
    question = (
        "--hardware",
        host_file,
        "--devices",
        2,
        "--memory",
        "300M",
        "--concurrency",
        4,
        "--threads",
        1,
    )
    (pools,) = cairn.json("plan", long_model, *question)["pools"]
    for role in ("prefill", "decode"):
        assert pools[role]["server"]["context_tokens"] < 2**20, "memory decides, so each reserve shows"

    def serve(role):
        command = pools[role]["command"].replace("$PREFILL_HOST", "127.0.0.1")
        command = command.replace("--port 8081", f"--port {port}").replace(":8081", f":{port}")
        return Server(cairn, *shlex.split(command)[2:], "--json")

    with serve("prefill") as prefill, serve("decode") as decode:
        assert_as_planned(json.loads(prefill.announcement), pools["prefill"])
        assert_as_planned(json.loads(decode.announcement), pools["decode"])
        decode.post("/v1/completions", {"prompt": list(range(100)), "max_tokens": 2})
        assert decode.metrics()["cairn_handover_received_tokens_total"] == 99
