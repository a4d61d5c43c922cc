"""Rollouts of real workers under steady streamed load. `Load` fails a test if any stream is cut."""

import contextlib
import json
import os
import shutil
import signal
import time
from collections import Counter

import pytest

from support.ascend import standin_env
from support.gateway import FIGURES, Front, Gateway, MockWorker, write_config
from support.rollouts import ENDLESS_STEP, LENIENT, Load, command, rollout_of, start, wait_for_rollout
from support.server import Server, wait_for

SMALL = ("--threads", "1", "--max-context", "1024", "--max-sequences", "4")


def worker(cairn, model, name, *flags):
    return Server(cairn, model, *SMALL, "--model-name", name, *flags)


@pytest.fixture(scope="module")
def old(cairn, tiny_k31):
    with worker(cairn, tiny_k31, "old") as server:
        yield server


@pytest.fixture(scope="module")
def new(cairn, tiny_k31):
    with worker(cairn, tiny_k31, "new") as server:
        yield server


@pytest.fixture
def gateway(cairn, old, tmp_path):
    config = {"workers": [{"url": old.url, "version": "v1"}], "rollout": LENIENT}
    with Gateway(cairn, "--config", write_config(tmp_path / "gateway.json", config)) as gateway:
        yield gateway


def test_a_good_version_is_promoted(cairn, gateway, new):
    with Load(gateway) as load:
        done = command(cairn, gateway, "start", "v2", "--worker", new.url, "--wait", "--json")
        assert load.next_turns() == {"new"}
    rollout = json.loads(done.stdout)
    assert (rollout["state"], rollout["stable"], rollout["step"]) == ("promoted", "v2", 2)
    assert [measure["verdict"] for measure in rollout["measures"]] == ["good"] * 4
    assert "gave 50% of new conversations to v2" in done.stderr
    assert "time to first token" in done.stderr


def assert_rolled_back(gateway, canary, cause, words, may_be_refused=False, **settings):
    with Load(gateway, 6, may_be_refused) as load:
        start(gateway, "v2", canary, **settings)
        rollout = wait_for_rollout(gateway, "rolled_back")
        assert load.next_turns() == {"old"}
    assert (rollout["cause"], rollout["stable"]) == (cause, "v1"), rollout
    [decision] = [d for d in gateway.report()["decisions"] if d["action"] == "rolling back v2"]
    assert decision["reason"].startswith(words)
    assert decision["reason"] in gateway.log()
    assert gateway.metrics()[f'cairn_gateway_rollbacks_total{{cause="{cause}"}}'] == 1
    gateway.wait_for_state(canary, None)


def test_a_slow_version_is_rolled_back(gateway, new):
    """Its delay is several whole turns of the stable version, however slow this machine is."""
    with Load(gateway, 6) as load:
        began = time.monotonic()
        load.next_turns(12)
        turn_s = (time.monotonic() - began) / 2
    with Front(new, delay_s=max(0.3, 3 * turn_s)) as slow:
        settings = {"steps": [50], "max_first_token_ratio": 1.5}
        assert_rolled_back(gateway, slow, "first_token", "time to first token: ", **settings)


def test_a_failing_version_is_rolled_back(gateway, new):
    with Front(new, fail_every=2) as failing:
        assert_rolled_back(gateway, failing, "errors", "errors: ", True, max_extra_errors=0.02, steps=[50])


def test_a_memory_hungry_version_is_rolled_back(cairn, tiny_k31, gateway, tmp_path):
    """Its vision tower is far larger, which costs a text request nothing."""
    folder = shutil.copytree(tiny_k31, tmp_path / "hungry")
    config = json.loads((folder / "config.json").read_text())
    config["vision_config"] |= {"vt_intermediate_size": 16384, "vt_num_hidden_layers": 40}
    (folder / "config.json").write_text(json.dumps(config))
    with worker(cairn, folder, "hungry", "--random-weights") as hungry:
        assert_rolled_back(gateway, hungry, "memory", "memory: ", patience=2, max_memory_ratio=1.5)


def test_a_server_on_an_npu_reports_what_it_takes_there(cairn, tiny_k31, old):
    def device_bytes(server):
        return server.get("/ready", headers={FIGURES: "1"})["report"]["device_bytes"]

    taken = []
    for precision in ("fast", "exact"):
        flags = (*SMALL, "--device", "ascend", "--precision", precision, "--text-only")
        with Server(cairn, tiny_k31, *flags, env=standin_env()) as server:
            taken.append(device_bytes(server))
    assert 0 == device_bytes(old) < taken[0] < taken[1]


@pytest.fixture(scope="module")
def recording(cairn, old, tmp_path_factory):
    """One probe tells these versions apart. test_verify.py has the others."""
    path = tmp_path_factory.mktemp("verify") / "recording.json"
    cairn("verify", old.url, "--record", path, "--long-context", 0)
    whole = json.loads(path.read_text())
    path.write_text(json.dumps(whole | {"probes": whole["probes"][:1]}))
    return path


def test_a_version_must_pass_verification_before_any_traffic(cairn, tiny_k31, gateway, new, recording):
    with worker(cairn, tiny_k31, "wrong", "--random-weights") as wrong, Load(gateway, 1) as load:
        flags = ("--worker", new.url, "--worker", wrong.url, "--verify", recording.name, "--wait")
        done = command(cairn, gateway, "start", "v2", *flags, status=1, cwd=recording.parent)
        assert f"v2 was rolled back: it failed verification: {wrong.url}" in done.stderr
        assert set(load.turns) == {"old"}
    gateway.wait_for_state(new, None)
    start(gateway, "v3", new, verify=str(recording), **ENDLESS_STEP)
    assert wait_for_rollout(gateway, "judging")["decisions"][1]["action"] == "verified v3"


def test_prefill_replicas_are_verified_too_and_through_no_proxy(cairn, tiny_k31, old, new, recording):
    with (
        worker(cairn, tiny_k31, "right", "--role", "prefill") as right,
        worker(cairn, tiny_k31, "wrong", "--random-weights", "--role", "prefill") as wrong,
        MockWorker() as proxy,
        Gateway(
            cairn, workers=[old], env={"http_proxy": proxy.url, "no_proxy": None, "NO_PROXY": None}
        ) as gateway,
    ):
        start(gateway, "v2", new, right, wrong, verify=str(recording), step_timeout=0.1)
        rollout = wait_for_rollout(gateway, "rolled_back")
        assert not proxy.seen
        assert rollout["reason"].startswith(f"it failed verification: {wrong.url}")


def test_a_restart_does_not_pass_over_verification(cairn, old, new, recording, tmp_path):
    def make_gateway():
        return Gateway(cairn, "--state-dir", tmp_path, workers=[old])

    with Front(new, delay_s=1e6) as canary:
        with make_gateway() as gateway:
            start(gateway, "v2", canary, verify=str(recording), **ENDLESS_STEP)
            wait_for(lambda: canary.n_requests)
            gateway.kill()
        with make_gateway() as gateway:
            wait_for(lambda: canary.n_requests > 1)
            rollout = rollout_of(gateway)
            assert (rollout["state"], rollout["share"]) == ("verifying", 0)
            gateway.kill()
        canary.delay_s = 0
        with make_gateway() as gateway:
            assert wait_for_rollout(gateway, "judging")["decisions"][1]["action"] == "verified v2"


@contextlib.contextmanager
def launching(cairn, model, folder, slots, **sizes):
    """Yields a function that makes a gateway, which keeps so many workers of v1 running in each pool."""
    serve = [str(cairn.path), "serve", str(model), *SMALL, "--port", "{port}", "--model-name", "{version}"]
    config = {
        "launcher": {
            "start": serve if "plain" in sizes else [*serve, "--role", "{pool}"],
            "slots": slots,
            "stop_on_exit": True,
            "overrides": [{"version": "broken", "start": ["false", "{port}"]}],
        },
        "scaling": {"version": "v1", "pools": {pool: {"min": n, "max": n} for pool, n in sizes.items()}},
    }
    path = write_config(folder / "gateway.json", config)
    try:
        yield lambda: Gateway(cairn, "--config", path, env={"CAIRN_HANDOVER_KEY": "k" * 32})
    except BaseException:
        with Gateway(
            cairn, "--config", path, env={"CAIRN_HANDOVER_KEY": "k" * 32}
        ):  # finds the workers, and stops them
            pass
        raise


def ready_versions(gateway):
    return sorted(r["version"] for r in gateway.replicas().values() if r["state"] == "ready")


def follow(gateway, state):
    """Returns the fewest replicas that were ready since the rollout began, and the most that ran."""
    wait_for_rollout(gateway, state)
    ready, moves, counts = set(), Counter(), []
    for decision in reversed(gateway.report()["decisions"]):
        subject, _, deed = decision["action"].partition(" is ")
        if decision["part"] == "fleet":
            (ready.add if deed == "ready" else ready.discard)(subject)
        elif decision["part"] == "launcher":
            moves[" ".join(decision["action"].split()[-2:])] += 1
        elif subject.startswith("began to roll out"):
            counts.clear()
        counts.append((len(ready), moves["is starting"] - moves["has ended"]))
    return min(n_ready for n_ready, _ in counts), max(n_running for _, n_running in counts)


def test_without_spare_devices_replicas_are_replaced_one_at_a_time_and_put_back(cairn, tiny_k31, tmp_path):
    with launching(cairn, tiny_k31, tmp_path, slots=3, plain=3) as make_gateway, make_gateway() as gateway:
        wait_for(lambda: ready_versions(gateway) == ["v1"] * 3)
        with Load(gateway, 2) as load:
            start(gateway, "broken")
            assert follow(gateway, "rolled_back") == (2, 3)
            assert rollout_of(gateway)["cause"] == "never_ready"
            assert ready_versions(gateway) == ["v1"] * 3

            start(gateway, "v2", steps=[50], **ENDLESS_STEP)
            assert follow(gateway, "judging") == (2, 3)
            assert ready_versions(gateway) == ["v1", "v2", "v2"]
            command(cairn, gateway, "abort", "--wait")
            assert ready_versions(gateway) == ["v1"] * 3

            start(gateway, "v3")
            assert follow(gateway, "promoted") == (2, 3)
            assert ready_versions(gateway) == ["v3"] * 3
            assert load.next_turns() == {"v3"}


def test_pools_that_share_all_devices_each_get_back_what_they_free(cairn, tiny_k31, tmp_path):
    with (
        launching(cairn, tiny_k31, tmp_path, 4, prefill=2, decode=2) as make_gateway,
        make_gateway() as gateway,
    ):
        wait_for(lambda: ready_versions(gateway) == ["v1"] * 4)
        with Load(gateway, 2):
            start(gateway, "v2", steps=[50])
            wait_for_rollout(gateway, "promoted")
        pools = sorted((r["version"], r["pool"]) for r in gateway.replicas().values())
        assert pools == [("v2", "decode")] * 2 + [("v2", "prefill")] * 2


def test_the_only_replica_is_not_given_up(cairn, tiny_k31, tmp_path):
    with launching(cairn, tiny_k31, tmp_path, 1, plain=1) as make_gateway, make_gateway() as gateway:
        wait_for(lambda: ready_versions(gateway))
        assert "no devices are spare" in command(cairn, gateway, "start", "v2", status=1).stderr


def test_launched_replicas_outlive_a_killed_gateway_and_a_dead_one_rolls_back(cairn, tiny_k31, tmp_path):
    with launching(cairn, tiny_k31, tmp_path, slots=6, plain=3) as make_gateway:
        with make_gateway() as gateway:
            wait_for(lambda: ready_versions(gateway) == ["v1"] * 3)
            start(gateway, "v2", **ENDLESS_STEP)
            assert follow(gateway, "judging") == (3, 4)
            launches = gateway.report()["launcher"]["launches"]
            gateway.kill()
        with make_gateway() as gateway:
            wait_for(lambda: ready_versions(gateway) == ["v1", "v1", "v1", "v2"])
            assert [launch["id"] for launch in gateway.report()["launcher"]["launches"]] == [1, 2, 3, 4]
            os.kill(launches[-1]["pid"], signal.SIGKILL)
            rollout = wait_for_rollout(gateway, "rolled_back")
            assert (rollout["cause"], ready_versions(gateway)) == ("ejected", ["v1"] * 3)
