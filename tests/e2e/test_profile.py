"""`cairn profile` and a server's /trace. Times are judged only by how they nest and add up."""

import json
from contextlib import closing
from itertools import pairwise

import pytest

from support.ascend import standin_env
from support.server import Server, wait_for

COUNTS = ["--prompt", 100, "--generate", 3, "--batch", 2]
TOKENS = {"prefill": 200, "decode": 6}
COMPLETION = {"prompt": [5, 6, 7], "max_tokens": 12, "temperature": 0, "logprobs": 1, "ignore_eos": True}


def rows(report, table, phase):
    return [row for row in report[table] if row["phase"] == phase]


def operators(report, phase):
    return {row["name"]: row for row in rows(report, "operators", phase)}


@pytest.fixture(scope="module")
def config(tiny_k31):
    return json.loads((tiny_k31 / "config.json").read_text())["text_config"]


@pytest.fixture(scope="module")
def alone(cairn, tiny_k31):
    return cairn.json("profile", tiny_k31, *COUNTS)


def test_operations_follow_from_the_config(alone, config):
    """Of the last layer's feed-forward, a prompt runs only its last row."""
    kda = config["linear_attn_config"]
    n_sparse = config["num_hidden_layers"] - config["first_k_dense_replace"]
    expert = 3 * 2 * config["routed_expert_hidden_size"] * config["moe_intermediate_size"]
    for phase, n_tokens in TOKENS.items():
        found = operators(alone, phase)
        state = kda["num_heads"] * kda["head_dim"] ** 2
        assert found["kda"]["operations"] == 7 * state * len(kda["kda_layers"]) * n_tokens
        n_rows = n_sparse * n_tokens - (n_tokens - 2 if phase == "prefill" else 0)
        assert found["experts"]["experts"]["rows"] == n_rows * config["num_experts_per_token"]
        assert found["experts"]["operations"] == expert * found["experts"]["experts"]["rows"]
        assert "all_reduce" not in found
        assert all(row["bytes"] > 0 for row in found.values())


def test_sparse_attention_stays_flat_while_the_indexer_grows(cairn, tiny_k31, config):
    near, far = (
        operators(cairn.json("profile", tiny_k31, "--prompt", 0, "--generate", 1, "--depth", depth), "decode")
        for depth in (499, 1999)
    )
    assert far["index_topk"]["operations"] == 4 * near["index_topk"]["operations"] > 0
    assert far["attention"]["bytes"] == near["attention"]["bytes"]
    key = 2 * config["kv_lora_rank"] + config["qk_rope_head_dim"]
    pairs = config["dsa_config"]["index_topk"] * config["num_attention_heads"] * far["attention"]["calls"]
    assert far["attention"]["operations"] == 2 * key * pairs


def test_a_decode_step_reads_each_weight_once(cairn, smollm2):
    flags = ["--prompt", 0, "--generate", 1, "--quantize", "q8"]
    [decode] = cairn.json("profile", smollm2, *flags)["phases"]
    table_bits = 12.25 if cairn.json("doctor")["cpu_path"].startswith("avx") else 16
    table_bytes = 49152 * 576 * table_bits / 8  # of which it reads one row; the head is a quantised copy
    weight_bytes = cairn.json("bench", smollm2, *flags)["weight_bytes"] - table_bytes
    assert weight_bytes < decode["bytes"] < 1.05 * weight_bytes
    assert decode["operations"] == pytest.approx(2 * 134.5e6, rel=0.01)


def assert_nested(trace, n_ranks, n_steps):
    slices = [event for event in trace["traceEvents"] if event["ph"] == "X"]
    assert {event["pid"] for event in slices} == set(range(1, n_ranks + 1))
    for pid in range(1, n_ranks + 1):
        own = [
            (round(e["ts"] * 1000), round(e["ts"] * 1000) + round(e["dur"] * 1000), e["name"], e["cat"])
            for e in slices
            if e["pid"] == pid
        ]
        spans = [e for e in own if e[3] == "span"]
        inner = [e for e in own if e[3] != "span"]
        assert sum(span[2] == "step" for span in spans) == n_steps
        assert all(a[1] <= b[0] for a, b in pairwise(inner))
        assert all(any(span[0] <= e[0] and e[1] <= span[1] for span in spans) for e in inner)


@pytest.mark.parametrize("device", ["cpu", "ascend"])
@pytest.mark.parametrize(("layout", "n_ranks"), [("", 1), ("--tp 2 --cp 2", 2), ("--dp 2 --ep 2 --pp 2", 4)])
def test_tables_add_up(cairn, tiny_k31, alone, tmp_path, device, layout, n_ranks):
    path = tmp_path / "a trace é.json"
    flags = [*COUNTS, *layout.split(), "--device", device, "--trace", path]
    report = cairn.json("profile", tiny_k31, *flags, env=standin_env())
    assert len(report["ceilings"]) == n_ranks
    assert all(min(c["bytes_per_s"], *c["operations_per_s"].values()) > 0 for c in report["ceilings"])
    assert {phase["phase"]: phase["tokens"] for phase in report["phases"]} == TOKENS
    for phase in report["phases"]:
        name = phase["phase"]
        for table, share in [("operators", 1), ("layers", 1), ("ranks", n_ranks)]:
            own = rows(report, table, name)
            assert sum(row["time_s"] for row in own) == pytest.approx(share * phase["time_s"], rel=1e-4)
            assert sum(row["bytes"] for row in own) == pytest.approx(phase["bytes"])
        assert phase["time_s"] + phase["overhead_s"] + phase["idle_s"] == pytest.approx(phase["wall_s"])
        assert 0 <= phase["waiting_s"] < phase["time_s"]
        assert (phase["waiting_s"] > 0) == (n_ranks > 1)
        assert [row["layer"] for row in rows(report, "layers", name) if row["calls"]] == [None, *range(9)]
        for divided in ("kda", "experts"):
            assert (
                operators(report, name)[divided]["operations"]
                == operators(alone, name)[divided]["operations"]
            )
    assert_nested(json.loads(path.read_text()), n_ranks, 5 if "--pp" in layout else 4)


def test_the_last_line_names_the_bottleneck(cairn, tiny_k31, cpu):
    lines = cairn("profile", tiny_k31, *COUNTS, env={"CAIRN_CPU": cpu}).stdout.splitlines()
    assert lines[-1].startswith("bottleneck: in prefill, ")
    assert "; in decode, " in lines[-1]
    assert sum(line.startswith("experts ") and "rows each" in line for line in lines) == 2


def test_a_trace_file_is_checked_first_and_kept_on_a_failure(cairn, tiny_k31, tmp_path):
    for path in (tmp_path / "no/trace.json", tmp_path):
        done = cairn("profile", tiny_k31, "--trace", path, status=1)
        assert "cannot write the trace to" in done.stderr
        assert not done.stdout
    (tmp_path / "old.json").write_text("kept")
    for name in ("old.json", "new.json"):
        cairn("profile", tmp_path / "no-model", "--trace", tmp_path / name, status=1)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]


def status_of(server, query):
    return server.request("GET", f"/trace?{query}", status=None).status


def begin_trace(server, query):
    """Returns its connection, once the server has taken it. The probe may get there first."""
    for _ in range(100):
        connection = server.send("GET", f"/trace?{query}")
        if status_of(server, "seconds=1") == 409:
            return connection
        connection.close()
    raise AssertionError("a second trace is never refused")


def end_trace(connection):
    with closing(connection):
        return json.load(connection.getresponse())


@pytest.mark.parametrize(("layout", "n_ranks"), [("", 1), ("--tp 2 --pp 2", 4), ("--dp 2 --ep 2", 2)])
def test_a_server_traces_its_next_steps(cairn, tiny_k31, layout, n_ranks):
    with Server(cairn, tiny_k31, *layout.split()) as server:
        plain = server.post("/v1/completions", COMPLETION)["choices"]
        for n_steps in (1, 5):
            trace = begin_trace(server, f"steps={n_steps}&seconds=300")
            assert server.post("/v1/completions", COMPLETION)["choices"] == plain
            assert_nested(end_trace(trace), n_ranks, n_steps)


def test_a_trace_ends_with_its_time_its_client_or_the_server(cairn, tiny_k31):
    with Server(cairn, tiny_k31, "--api-key", "secret") as server:
        assert [event["ph"] for event in server.get("/trace?seconds=1")["traceEvents"]] == ["M"]
        for query in ("steps=0", "steps=1001", "steps=x", "seconds=1.5", "steps"):
            assert "must be a whole number" in server.get(f"/trace?{query}", 400)["error"]["message"]
        server.get("/trace", 401, {"Authorization": None})
        begin_trace(server, "seconds=600").close()
        wait_for(lambda: status_of(server, "seconds=1") == 200)
        last = begin_trace(server, "seconds=600")
    assert end_trace(last)["otherData"] == {"version": 1, "cut": False}
