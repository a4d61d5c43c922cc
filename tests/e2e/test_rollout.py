"""Rollouts of mock workers: where conversations go, what is stored, and the command."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.gateway import Gateway, MockWorker, write_config
from support.metrics import assert_promtool_accepts
from support.rollouts import (
    ENDLESS_STEP,
    Load,
    command,
    conversation,
    conversation_with,
    held_stream,
    rollout_of,
    start,
    take_turn,
    wait_for_rollout,
)
from support.server import wait_for


@pytest.fixture
def old():
    with MockWorker("old", report={"version": "v1"}) as worker:
        yield worker


@pytest.fixture
def new():
    with MockWorker("new", report={"version": "v2"}) as worker:
        yield worker


@pytest.fixture
def make_gateway(cairn, old, tmp_path):
    return lambda: Gateway(cairn, "--state-dir", tmp_path / "state", workers=[old])


@pytest.fixture
def gateway(make_gateway):
    with make_gateway() as gateway:
        yield gateway


def judging(gateway, *workers, **settings):
    start(gateway, "v2", *workers, **ENDLESS_STEP | settings)
    return wait_for_rollout(gateway, "judging")


def newcomers(gateway, n=20):
    return Counter(take_turn(gateway, conversation()) for _ in range(n))


def test_the_split_follows_its_weight_and_a_conversation_keeps_its_version(gateway, new):
    earlier = [conversation_with(gateway, "old") for _ in range(20)]
    judging(gateway, new, steps=[25])
    talks = [conversation() for _ in range(300)]
    firsts = [take_turn(gateway, messages) for messages in talks]
    assert 40 <= firsts.count("new") <= 110
    assert [take_turn(gateway, messages) for messages in talks[:60]] == firsts[:60]
    assert {take_turn(gateway, messages) for messages in earlier} == {"old"}


def test_the_metrics_follow_a_rollout(gateway, new):
    judging(gateway, new, steps=[25])
    newcomers(gateway)
    metrics = gateway.metrics()
    assert metrics['cairn_gateway_rollout_state{state="judging"}'] == 1
    assert metrics["cairn_gateway_rollout_share"] == 0.25
    assert metrics['cairn_gateway_rollout_measure{measure="errors"}'] == 0
    assert_promtool_accepts(gateway)


def test_a_pair_stays_within_its_version(cairn):
    def mock(version, role):
        return MockWorker(version, report={"version": version, "role": role})

    with (
        mock("v1", "prefill") as old_prefill,
        mock("v1", "decode") as old_decode,
        mock("v2", "prefill") as new_prefill,
        mock("v2", "decode") as new_decode,
        Gateway(cairn, workers=[old_prefill, old_decode], env={"CAIRN_HANDOVER_KEY": "k" * 32}) as gateway,
    ):

        def partners(decode):
            for _ in range(40):
                take_turn(gateway, [{"role": "user", "content": conversation()[0]["content"] * 200}])
            seen, decode.seen = decode.seen, []
            return {request.headers["X-Cairn-Prefill"] for request in seen}

        judging(gateway, new_prefill, new_decode, steps=[50])
        assert partners(new_decode) == {new_prefill.url}
        new_prefill.stop()
        gateway.wait_for_state(new_prefill, "ejected")
        assert partners(new_decode) == {"none"}
        assert partners(old_decode) == {old_prefill.url}


def test_an_abort_lets_streams_end_and_moves_conversations_between_turns(cairn, gateway, new):
    judging(gateway, new, steps=[50])
    streaming, resting = conversation_with(gateway, "new"), conversation_with(gateway, "new")
    new.gate.clear()
    with ThreadPoolExecutor() as pool:
        turn = pool.submit(take_turn, gateway, streaming)
        wait_for(lambda: new.n_open)
        assert "v1 -> v2: rolling_back" in command(cairn, gateway, "abort").stdout
        assert take_turn(gateway, resting) == "old"
        assert set(newcomers(gateway)) == {"old"}
        assert rollout_of(gateway)["state"] == "rolling_back"
        new.gate.set()
        assert turn.result() == "new"
    assert wait_for_rollout(gateway, "rolled_back")["cause"] == "aborted"
    assert take_turn(gateway, streaming) == "old"


def test_after_a_promotion_conversations_stay_until_the_deadline(cairn, gateway, new):
    messages = conversation_with(gateway, "old")
    judging(gateway, new, move_after=1e6)
    command(cairn, gateway, "promote", "v2")
    wait_for(lambda: rollout_of(gateway)["share"] == 1)
    assert set(newcomers(gateway)) == {"new"}
    assert take_turn(gateway, messages) == "old"
    assert "before the conversations of v1 move" in command(cairn, gateway, "status").stdout
    command(cairn, gateway, "promote", "--wait")
    assert take_turn(gateway, messages) == "new"


def test_slow_generation_is_rolled_back(gateway, new):
    new.token_s = 0.1
    with Load(gateway, 8):
        start(
            gateway, "v2", new, steps=[50], max_token_time_ratio=2, max_first_token_ratio=1000, **ENDLESS_STEP
        )
        assert wait_for_rollout(gateway, "rolled_back")["cause"] == "token_time"


def test_a_version_that_takes_more_of_its_device_is_rolled_back(gateway, old, new):
    old.report |= {"memory_bytes": 1 << 30, "device_bytes": 40 << 30}
    new.report |= {"memory_bytes": 1 << 30, "device_bytes": 50 << 30}
    start(gateway, "v2", new, patience=0, max_memory_ratio=1.2)
    rollout = wait_for_rollout(gateway, "rolled_back")
    assert rollout["cause"] == "memory"
    assert rollout["reason"].startswith("memory: 1.25 times")
    assert "on a device" in rollout["reason"]


def test_workers_that_report_nothing_are_judged_too(cairn):
    with MockWorker("old") as old, MockWorker("new") as new, Gateway(cairn, workers=[old]) as gateway:
        assert "no --state-dir" in command(cairn, gateway, "start", "v0").stderr
        command(cairn, gateway, "abort", "--wait")
        with Load(gateway):
            start(gateway, "v2", new)
            rollout = wait_for_rollout(gateway, "promoted")
    assert (rollout["from"], rollout["measures"][3]["verdict"]) == ("default", "unmeasured")


def test_a_canary_that_is_never_ready_or_dies_is_rolled_back(gateway, new):
    new.ready = 503
    start(gateway, "v2", new, ready_timeout=0.3)
    rollout = wait_for_rollout(gateway, "rolled_back")
    assert rollout["cause"] == "never_ready"
    assert new.url in rollout["reason"]
    new.ready = 200
    judging(gateway, new, patience=0.3)
    new.stop()
    assert wait_for_rollout(gateway, "rolled_back")["cause"] == "ejected"


def test_a_version_from_the_config_gets_nothing_before_its_rollout_or_after_its_rollback(
    cairn, old, new, tmp_path
):
    def configure(*workers, **rollout):
        return write_config(
            tmp_path / "gateway.json", {"workers": [w.url for w in workers], "rollout": rollout}
        )

    def reload(*workers, **rollout):
        configure(*workers, **rollout)
        gateway.admin("POST", "reload")

    with Gateway(cairn, "--config", configure(old, stable="v1")) as gateway:
        reload(old, new, stable="v1")
        gateway.wait_for_state(new, "ready")
        assert set(newcomers(gateway)) == {"old"}
        judging(gateway)
        conversation_with(gateway, "new")
        command(cairn, gateway, "abort", "--wait")
        assert set(newcomers(gateway)) == {"old"}
        configure(old, new, stable="v2", steps=[50, 20])
        assert "rollout.steps must be" in gateway.admin("POST", "reload", status=400)["error"]["message"]
        reload(old, new, stable="v2")
        assert set(newcomers(gateway)) == {"new"}
        reload(old, stable="v2")
        wait_for(lambda: "has no replica" in gateway.log())
        assert set(newcomers(gateway)) == {"old"}


def test_a_rollout_and_its_result_survive_being_killed(cairn, make_gateway, new, tmp_path):
    def stored_requests():
        evidence = json.loads((tmp_path / "state/rollout.json").read_text())["rollout"]["evidence"]
        return evidence["stable"]["requests"] + evidence["canary"]["requests"]

    with make_gateway() as gateway:
        judging(gateway, new, steps=[40, 60])
        newcomers(gateway, 60)
        wait_for(lambda: stored_requests() == 60)
        before = rollout_of(gateway)
        gateway.kill()
    with make_gateway() as gateway:
        after = rollout_of(gateway)
        assert before["measures"][1]["samples"] > 0
        assert after | {"reason": ""} == before | {"reason": ""}
        assert "began to roll out v2" in [decision["action"] for decision in gateway.report()["decisions"]]
        gateway.wait_for_state(new, "ready")
        assert set(newcomers(gateway, 50)) == {"old", "new"}
        command(cairn, gateway, "promote", "--wait")
        gateway.kill()
    with make_gateway() as gateway:
        gateway.wait_for_state(new, "ready")
        assert (rollout_of(gateway)["stable"], set(newcomers(gateway))) == ("v2", {"new"})


def test_a_promotion_goes_on_after_a_restart_and_keeps_the_old_conversations(cairn, make_gateway, new):
    with make_gateway() as gateway:
        earlier = conversation_with(gateway, "old")
        judging(gateway, new, move_after=1e6)
        command(cairn, gateway, "promote")
        wait_for(lambda: rollout_of(gateway)["share"] == 1)
    with make_gateway() as gateway:
        assert (rollout_of(gateway)["state"], set(newcomers(gateway))) == ("promoting", {"new"})
        assert take_turn(gateway, earlier) == "old"
        command(cairn, gateway, "promote", "--wait")
        assert take_turn(gateway, earlier) == "new"


def test_a_version_that_is_being_rolled_back_gets_none_of_the_first_requests_after_a_restart(
    cairn, make_gateway, new
):
    with make_gateway() as gateway:
        judging(gateway, new, steps=[50])
        with held_stream(gateway, new):
            command(cairn, gateway, "abort")
            gateway.kill()
    with make_gateway() as gateway:
        assert set(newcomers(gateway)) == {"old"}


def test_a_damaged_state_is_refused_and_kept(cairn, make_gateway, old, new, tmp_path):
    with make_gateway() as gateway:
        judging(gateway, new)
    path = tmp_path / "state/rollout.json"
    sound = path.read_text()
    for damaged, words in [
        (sound[:200], "not valid JSON"),
        ("", "not valid JSON"),
        (sound.replace('"step": 1', '"step": 7'), "rollout.step must be"),
        (sound.replace('"squares"', '"square"'), "rollout.evidence.errors.squares is missing"),
        (sound.replace('"format": 1', '"format": 2'), "has format 2"),
    ]:
        path.write_text(damaged)
        done = cairn("gateway", "--port", 0, "--worker", old.url, "--state-dir", path.parent, status=1)
        assert str(path) in done.stderr
        assert words in done.stderr
        assert path.read_text() == damaged
    path.write_bytes(sound.replace("\n", "\r\n").encode("utf-16"))
    with make_gateway() as gateway:
        assert rollout_of(gateway)["state"] == "judging"


def test_a_state_that_cannot_be_written_is_reported_and_stops_nothing(cairn, gateway, new, tmp_path):
    (tmp_path / "state/rollout.json").mkdir(parents=True)
    assert "would not survive a restart" in command(cairn, gateway, "start", "v2", "--worker", new.url).stderr
    command(cairn, gateway, "abort", "--wait")
    (tmp_path / "state/rollout.json").rmdir()
    wait_for(lambda: not rollout_of(gateway)["state_error"])
    assert (tmp_path / "state/rollout.json").is_file()


def test_faulty_orders_say_why_and_change_nothing(cairn, gateway, old, new):
    for args, status, words in [
        (["promot"], 2, 'did you mean "promote"'),
        (["start"], 2, "name the new version"),
        (["abort", "--steps", "5"], 2, "--steps is only for"),
        (["start", "v2", "--steps", "10,x"], 2, "--steps must be"),
        (["start", "v2", "--max-memory-ratio", "0.5"], 2, "--max-memory-ratio must be"),
        (["status", "--gateway", "nowhere"], 2, "--gateway must be a URL"),
        (["status", "--gateway", old.url], 1, "is it a gateway"),
        (["status", "--admin-token", "wrong"], 1, "wants its admin token"),
        (["promote"], 1, "there is no rollout"),
        (["start", "v1"], 1, "the stable version"),
        (["start", "v2; true"], 1, "version"),
        (["start", "v2", "--worker", new.url, "--worker", "ftp://x"], 1, "workers[1]"),
        (["start", "v2", "--worker", f"{new.url},{old.url}"], 1, "in the fleet already"),
        (["start", "v2", "--worker", new.url, "--verify", "absent.json"], 1, "absent.json"),
        (["start", "v2", "--launch", "yes"], 1, "give it a start command"),
    ]:
        assert words in command(cairn, gateway, *args, status=status).stderr, args
    assert "step_time" in start(gateway, "v2", status=400, step_tme=1)["error"]["message"]
    assert command(cairn, gateway, "status").stdout == "There is no rollout.\n"
    assert list(gateway.replicas()) == [old.url]

    command(cairn, gateway, "start", "v2", "--worker", new.url, "--steps", "5%, 50%, 100%")
    assert wait_for_rollout(gateway, "judging")["steps"] == [5, 50]
    assert "50 more requests" in command(cairn, gateway, "status").stdout
    assert "has not ended" in command(cairn, gateway, "start", "v3", status=1).stderr
    assert "not of v3" in command(cairn, gateway, "abort", "v3", status=1).stderr
