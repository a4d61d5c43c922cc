"""The commands that start and stop replicas, when they work and when they do not."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from support.gateway import ADMIN_TOKEN, MockWorker, write_config
from support.launching import Launching, lives, serve_command, shell
from support.server import wait_for
from support.traffic import SHORT, TEXT

ONE = {"max": 1}
ONCE = ONE | {"retry_after": 1000}


def test_replicas_outlive_the_gateway_and_a_dead_one_is_replaced(cairn, tiny_k31, tmp_path):
    """The server prints its URL, behind a shell that does not pass signals on."""
    start = shell('"$0" "$@"; exit', *serve_command(cairn, tiny_k31, "--port", 0))
    with Launching(cairn, tmp_path, {"start": start, "stop_on_exit": False}, {"min": 2, "max": 2}) as g:
        before = [(launch["id"], launch["pid"], launch["url"]) for launch in g.wait_for_launches(2)]
        assert "another gateway" in cairn("gateway", "--port", 0, "--config", g.path, status=1).stderr
        g.kill()
    assert ADMIN_TOKEN not in Path(f"/proc/{before[0][1]}/environ").read_text()

    with Launching(cairn, tmp_path, {"start": start}, {"min": 2, "max": 2}) as g:
        for _, _, url in before:
            g.wait_for_state(url, "ready")
        g.post(TEXT, SHORT)
        assert [(launch["id"], launch["pid"], launch["url"]) for launch in g.launches()] == before
        os.killpg(before[0][1], signal.SIGKILL)
        assert g.wait_for_launches(1, "ended")[0]["fault"] == "died"
        assert [launch["id"] for launch in g.wait_for_launches(2)] == [2, 3]
        g.wait_for_state(before[0][2], None)
        server = int(Path("/proc/{0}/task/{0}/children".format(before[1][1])).read_text())
    assert not lives(server)
    assert json.loads((g.state / "launches.json").read_text())["launches"] == []


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ('sleep 999 & echo $! >"$0"; echo "no <device> \\377" >&2; exit 3', "status 3: no <device>"),
        ('setsid sleep 999 & echo $! >"$0"', "within start_timeout"),
        ('trap "" TERM; sleep 999 & echo $! >"$0"; wait', "within start_timeout"),
        ('echo $$ >"$0"', "needs a stop command"),
    ],
    ids=["fails", "daemon", "deaf", "vanishes"],
)
def test_a_failed_start_says_why_and_leaves_no_process(cairn, tmp_path, script, words):
    patience = 1 if "timeout" in words else 1000
    launcher = {"start": shell(script, tmp_path / "pid"), "start_timeout": patience, "stop_timeout": 0.2}
    with Launching(cairn, tmp_path, launcher, ONCE) as g:
        (launch,) = g.wait_for_launches(1, "ended")
        assert launch["fault"] == "never_ready"
        assert words in launch["reason"]
        assert not lives(int((tmp_path / "pid").read_text()))
        assert len(g.launches()) == 1
        assert g.report()["scaling"]["pools"][0]["retry_seconds"] > 500


def test_a_missing_program_is_named_and_a_mended_config_is_tried_at_once(cairn, tmp_path):
    with MockWorker() as worker, Launching(cairn, tmp_path, {"start": ["/no/such thing"]}, ONCE) as g:
        assert "cannot run /no/such thing" in g.wait_for_launches(1, "ended")[0]["reason"]
        g.config["launcher"] |= {"start": ["true"], "stop": ["true"], "url": worker.url}
        g.rescale(**ONCE)
        g.wait_for_state(worker, "ready")


def test_commands_that_hang_and_flood_are_bounded_and_hold_nothing_up(cairn, tmp_path):
    flood = 'echo $$ >>"$0"; echo job7; head -c 30000000 /dev/zero | tee /dev/stderr; exec sleep 999'
    launcher = {
        "start": shell(flood, tmp_path / "pids"),
        "stop": shell('echo $$ >>"$0"; echo "$1" >>"$0.jobs"; exec sleep 999', tmp_path / "pids", "{job}"),
        "start_timeout": 1,
        "command_timeout": 0.5,
    }
    with (
        MockWorker() as worker,
        Launching(cairn, tmp_path, launcher, ONCE | {"min": 2, "max": 2}, [worker]) as g,
    ):
        wait_for(lambda: g.post(TEXT, SHORT) and g.launches("ended"))
        assert not any(lives(int(pid)) for pid in (tmp_path / "pids").read_text().split())
        assert (tmp_path / "pids.jobs").read_text().split() == ["job7"] * 3
        assert max(path.stat().st_size for path in g.state.iterdir()) <= 8 << 20
        assert "may have been left running" in g.reasons()
        assert g.metrics()["cairn_gateway_launch_failed_stops_total"] == 1


def test_a_job_that_is_given_up_while_it_is_being_submitted_is_still_cancelled(cairn, tmp_path):
    launcher = {
        "start": shell('until [ -e "$0" ]; do sleep 0.02; done; echo 42', tmp_path / "go"),
        "stop": ["touch", f"{tmp_path}/cancelled-{{job}}"],
    }
    with Launching(cairn, tmp_path, launcher, ONE) as g:
        g.wait_for_launches(1, "starting")
        g.rescale(min=0, max=0)
        g.wait_for_launches(1, "stopping")
        (tmp_path / "go").touch()
        g.wait_for_launches(1, "ended")
        assert (tmp_path / "cancelled-42").exists()


def test_a_broken_host_is_passed_over_and_one_that_falls_silent_is_stopped(cairn, tmp_path):
    with MockWorker(host="127.0.0.3") as worker:
        launcher = {
            "hosts": ["127.0.0.2", "127.0.0.3"],
            "first_port": worker.port,
            "start": ["test", "{host}", "=", "127.0.0.3"],
            "stop": shell('echo "$1" >>"$0"', tmp_path / "stopped", "{pool}:{version}:{host}:{port}"),
            "overrides": [{"version": "v7", "dead_after": 1}, {"pool": "prefill", "start": ["false"]}],
        }
        with Launching(cairn, tmp_path, launcher, ONE | {"version": "v7"}) as g:
            assert g.wait_for_launches(1)[0]["id"] == 2
            assert g.replicas()[worker.url]["version"] == "v7"
            worker.ready = 503
            wait_for(lambda: g.launches()[1]["state"] == "ended")
            assert g.launches()[1]["fault"] == "died"
    stopped = (tmp_path / "stopped").read_text().split()
    assert stopped[:2] == [f"plain:v7:127.0.0.{i}:{worker.port}" for i in (2, 3)]


def test_a_slot_that_fails_is_passed_over(cairn, tmp_path):
    with MockWorker() as worker:
        start = shell('[ "$0" = 2 ] && echo "$1"', "{slot}", worker.url)
        with Launching(cairn, tmp_path, {"start": start, "stop": ["true"], "slots": 3}, ONE) as g:
            assert g.wait_for_launches(1)[0]["id"] == 3


def test_a_listed_worker_takes_up_its_place(cairn, tmp_path):
    with MockWorker() as worker:
        launcher = {"start": ["false"], "first_port": worker.port, "slots": 1}
        with Launching(cairn, tmp_path, launcher, {"min": 2, "max": 2}, [worker]) as g:
            wait_for(lambda: "every slot" in g.reasons())
            assert g.launches() == []


@pytest.mark.parametrize("stranger", ["after a reboot", "started later", "a daemon"])
def test_a_stored_process_id_that_a_stranger_has_now_is_not_signalled(cairn, tmp_path, stranger):
    launcher = {"start": ["sleep", "999"], "start_timeout": 1000, "stop_timeout": 0.1}
    with Launching(cairn, tmp_path, launcher | {"stop_on_exit": False}, ONCE) as g:
        (launch,) = g.wait_for_launches(1, "starting")
    os.kill(launch["pid"], signal.SIGKILL)

    script = "sleep 999 & echo $!" if stranger == "a daemon" else "echo $$; exec sleep 999"
    with subprocess.Popen(shell(script), stdout=subprocess.PIPE, start_new_session=True) as leader:
        pid = int(leader.stdout.readline())
        try:
            stored = json.loads((g.state / "launches.json").read_text())
            process = stored["launches"][0]["process"]
            process |= {"session": leader.pid, "start_ticks": 1}
            if stranger == "a daemon":
                leader.wait()
            elif stranger == "after a reboot":
                stored["boot"] = "another"
                process["start_ticks"] = int(Path(f"/proc/{pid}/stat").read_text().split()[21])
            (g.state / "launches.json").write_text(json.dumps(stored))
            with Launching(cairn, tmp_path, launcher, {"min": 0, "max": 0}) as g:
                g.wait_for_launches(1, "ended")
            assert lives(pid)
        finally:
            if lives(pid):
                os.kill(pid, signal.SIGKILL)


def test_a_daemon_whose_command_has_ended_is_taken_over_and_stopped(cairn, tmp_path):
    with MockWorker() as worker:
        launcher = {"start": shell('sleep 999 & echo $! >"$0"; echo "$1"', tmp_path / "pid", worker.url)}
        with Launching(cairn, tmp_path, launcher | {"stop_on_exit": False}, ONE) as g:
            wait_for(lambda: g.wait_for_launches(1)[0]["pid"] is None)
        with Launching(cairn, tmp_path, launcher, ONE) as g:
            assert [(launch["id"], launch["state"]) for launch in g.launches()] == [(1, "running")]
        assert not lives(int((tmp_path / "pid").read_text()))


def test_a_shells_own_port_variable_is_no_placeholder(cairn, tmp_path):
    with MockWorker() as worker:
        start = shell('port=$0; echo "http://127.0.0.1:${port}" # {{port}}', worker.port)
        with Launching(cairn, tmp_path, {"start": start, "stop": ["true"], "hosts": ["127.0.0.1"]}, ONE) as g:
            assert g.wait_for_launches(1)[0]["url"] == worker.url


def test_words_reach_a_command_as_they_are(cairn, tmp_path):
    words = ["a b; touch x", "$HOME ${id}", "{{print}} {{.Id}} {}", "", "{id}-{slot}"]
    with Launching(
        cairn, tmp_path, {"start": shell('printf "%s\\n" "$@" >"$0"', tmp_path / "got", *words)}, ONCE
    ) as g:
        g.wait_for_launches(1, "ended")
    assert (tmp_path / "got").read_text().splitlines() == [*words[:2], "{print} {{.Id}} {}", "", "1-0"]


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"launcher": {"start": "cairn serve x"}}, "launcher.start must be an array"),
        ({"launcher": {"start": ["a", "{prot}"]}}, "launcher.start is faulty: {prot} is none of"),
        ({"launcher": {"start": ["a", "{job}"]}}, "{job} is not known"),
        ({"launcher": {"start": ["a", "{port}"], "hosts": ["h"]}}, "launcher.first_port is missing"),
        ({"launcher": {"start": ["a"], "locate": ["b"]}}, "launcher.stop is missing"),
        ({"launcher": {"hosts": ["-oProxyCommand=x"]}}, "launcher.hosts must hold"),
        ({"launcher": {"url": "{host}:80"}}, "launcher.url is faulty"),
        ({"launcher": {"overrides": [{"strat": []}]}}, "launcher.overrides[0].strat"),
        ({"scaling": {"min": 1}}, "scaling.max is missing"),
        ({"scaling": {"min": 3, "pools": {"decode": {"max": 2}}}}, "scaling.pools.decode.max is 2"),
        ({"scaling": {"max": 2, "cache": 80}}, "scaling.cache must be"),
        ({"scaling": {"max": 2, "pools": {"prefil": {}}}}, "scaling.pools.prefil"),
    ],
)
def test_a_faulty_section_is_refused_with_its_field(cairn, tmp_path, config, words):
    done = cairn(
        "gateway", "--port", 0, "--config", write_config(tmp_path / "g.json", config), status=None, timeout=60
    )
    assert done.returncode != 0
    assert words in done.stderr


def test_the_list_of_launches_may_be_saved_in_any_way_but_not_damaged(cairn, tmp_path):
    with MockWorker() as worker:
        launcher = {"start": ["echo", worker.url], "stop": ["true"], "stop_on_exit": False}
        with Launching(cairn, tmp_path, launcher, ONE) as g:
            g.wait_for_launches(1)
        path = g.state / "launches.json"
        text = path.read_text()
        for damaged in (
            text[:-9],
            text.replace('"format": 1', '"format": 0'),
            text.replace("running", "flying"),
        ):
            path.write_text(damaged)
            assert f"mend {path}" in cairn("gateway", "--port", 0, "--config", g.path, status=1).stderr
            assert path.read_text() == damaged
        path.write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
        with Launching(cairn, tmp_path, launcher, ONE) as g:
            g.wait_for_state(worker, "ready")
            assert [launch["id"] for launch in g.launches()] == [1]
