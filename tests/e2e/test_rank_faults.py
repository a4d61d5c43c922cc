"""A server whose rank, driver or mpirun is killed or paused: all are told, and no process stays."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket

import pytest

from support.ranks import LAUNCHES, Job, about, pause
from support.server import TIMEOUT, Server, wait_for
from support.traffic import ENDLESS, TEXT, dial, error_of, raw_post, reply_on, wait_for_metric

RANK_TIMEOUT_S = 2
HOST = socket.gethostname()[:63]
CAUSES = {"kill": r"its process \(pid \d+\) has died", "pause": f"it has been silent for {RANK_TIMEOUT_S} s"}

both_ways = pytest.mark.parametrize("launch", LAUNCHES)
both_faults = pytest.mark.parametrize("fault", CAUSES)


@pytest.fixture
def job():
    with Job() as job:
        yield job


@pytest.fixture
def serve(cairn, tiny_k31, job):
    """Three ranks. Only a pause may need the timeout to be found."""

    @contextlib.contextmanager
    def serving(launch, fault, *flags, model=tiny_k31, wait=True):
        flags = ["--tp", 3, "--rank-timeout", RANK_TIMEOUT_S if fault == "pause" else 1000, *flags]
        with Server(cairn, model, *flags, env=job.env, wrapper=job.wrapper(launch, 3), wait=wait) as s:
            yield s
            s.status = s.process.wait(TIMEOUT)
            assert s.status == 1 or (s.status != 0 and (launch == "mpirun" or fault == "driver"))
            job.wait_until_gone()

    return serving


def strike(pid, fault):
    os.kill(pid, signal.SIGKILL if fault == "kill" else signal.SIGSTOP)


def assert_failed(server, cause):
    """Returns the message, which the log and the readiness check must both give."""
    message = server.wait_for_log(f"cairn: ({cause}.*)\n")[1]
    with contextlib.suppress(ConnectionError):  # it has ended, which is not ready either
        assert error_of(server.get("/ready", 503)) == message
    assert len(set(re.findall(r"cairn: rank \d", server.log()))) <= 1, "no other rank is blamed"
    return message


@contextlib.contextmanager
def open_requests(server):
    """Gives a function that returns the errors in which a whole reply and a stream end."""
    with dial(server, raw_post(TEXT, ENDLESS)) as whole:
        wait_for_metric(server, "cairn_sequences_running", lambda n: n == 1)
        events = server.stream(TEXT, ENDLESS | {"stream": True})
        next(events)

        def errors():
            streamed = error_of(json.loads(list(events)[-1][1]))
            reply = reply_on(whole)
            assert reply.status == 503
            return {streamed, error_of(json.load(reply))}

        yield errors


@both_ways
@both_faults
def test_a_rank_fails_at_rest(serve, job, launch, fault):
    with serve(launch, fault) as s:
        strike(job.rank(2), fault)
        assert_failed(s, f"rank 2 on {HOST}: {CAUSES[fault]}")


@both_ways
@both_faults
def test_a_rank_fails_in_a_collective(serve, job, launch, fault):
    with serve(launch, fault) as s, open_requests(s) as errors:
        strike(job.rank(1), fault)
        assert errors() == {assert_failed(s, f"rank 1 on {HOST}: {CAUSES[fault]}")}


@pytest.fixture(scope="module")
def slow_to_load(tiny_k31, tmp_path_factory):
    """tiny-k31 with wide experts, whose weights are to be drawn at random."""
    folder = shutil.copytree(
        tiny_k31, tmp_path_factory.mktemp("slow"), ignore=shutil.ignore_patterns("model*"), dirs_exist_ok=True
    )
    config = json.loads((folder / "config.json").read_text())
    config["text_config"]["moe_intermediate_size"] = 3 * 2**13
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@both_ways
@both_faults
def test_a_rank_fails_while_loading(serve, job, slow_to_load, launch, fault):
    with serve(launch, fault, "--random-weights", "--chunk", 16, model=slow_to_load, wait=False) as s:
        pid = job.rank(1)
        wait_for(
            lambda: int(re.search(r"RssAnon:\s*(\d+)", about(pid, "status"))[1]) > 20_000, "some weights"
        )
        pause(pid)
        assert "loading" in error_of(s.get("/ready", 503))
        strike(pid, fault)
        assert_failed(s, f".*rank 1 on {HOST}: {CAUSES[fault]}")


@both_ways
def test_the_ranks_end_with_a_killed_driver(serve, job, launch):
    with serve(launch, "driver") as s, open_requests(s):
        pause(job.rank(2))
        os.kill(job.driver(launch, s.process), signal.SIGKILL)


@both_ways
def test_the_server_ends_with_a_killed_mpirun(serve, job, launch):
    with serve(launch, "mpirun") as s, open_requests(s) as errors:
        os.kill(job.named("mpirun"), signal.SIGKILL)
        (message,) = errors()
        assert re.search("mpirun was killed by signal 9|mpirun.* has died", message)
        if launch == "self":  # otherwise the log went through mpirun
            assert_failed(s, message)


def test_ranks_end_a_paused_driver_under_mpirun(serve, job):
    with serve("mpirun", "pause") as s:
        pause(job.rank(0))
        s.wait_for_log(f"cairn: rank [12] on {HOST}: rank 0 has been silent for {RANK_TIMEOUT_S} s")
