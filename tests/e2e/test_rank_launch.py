"""The program's ranks, started by itself, by mpirun, and on two hosts; and how they end when asked to."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

from accuracy import ids_flag
from linear_rig import cpu_seconds
from support.completions import complete, random_ids
from support.hosts import mpirun_across, two_hosts
from support.program import Program
from support.ranks import LAUNCHES, Job, about, wakeups
from support.scoring import assert_same_answer
from support.server import TIMEOUT, Server, wait_for
from support.traffic import ENDLESS, SHORT, TEXT, dial, raw_post, reply_on, wait_for_metric

FOUR_RANKS = ["--tp", 2, "--pp", 2]
IDS = random_ids(150, "launch")


@pytest.fixture
def job():
    with Job() as job:
        yield job


def score(cairn, folder, job, wrapper, *flags):
    program, *command = [
        *wrapper,
        cairn.path,
        "score",
        folder,
        *ids_flag(IDS),
        "--greedy",
        4,
        *flags,
        "--json",
    ]
    done = Program(program)(*command, env=job.env)
    assert not job.processes()
    return json.loads(done.stdout)  # which fails if more than one process has printed


def test_mpirun_scores_as_cairns_own_ranks_do(cairn, tiny_k31, job):
    own, found = (score(cairn, tiny_k31, job, job.wrapper(how, 4), *FOUR_RANKS) for how in LAUNCHES)
    assert len(own["prompt_logprobs"]) == len(IDS) - 1
    assert found == own


def test_mpirun_serves_as_cairns_own_ranks_do(cairn, tiny_k31, job):
    answers = []
    for launch in LAUNCHES:
        with Server(cairn, tiny_k31, *FOUR_RANKS, env=job.env, wrapper=job.wrapper(launch, 4)) as s:
            answers.append(complete(s, IDS))
            os.kill(job.driver(launch, s.process), signal.SIGTERM)
            s.process.wait(TIMEOUT)
        job.wait_until_gone()
    assert answers[0].ids
    assert answers[0] == answers[1]


def test_a_mistake_under_mpirun_is_told_once(cairn, tiny_k31, job, tmp_path):
    program, *command = [*job.mpirun(3), cairn.path, "score", "--ids", "1,2"]
    for arguments, status in [([tiny_k31, "--tp", 2], 2), ([tmp_path, "--tp", 3], 1), (["--no-such"], 2)]:
        said = Program(program)(*command, *arguments, env=job.env, status=status).stderr
        assert said.count("cairn: ") == 1
        assert not job.processes()


def test_a_rank_is_not_started_by_hand(cairn):
    assert "--tp" in cairn("rank", status=2).stderr


@pytest.mark.parametrize(
    ("launch", "whom"),
    [("self", "driver"), ("self", "terminal"), ("mpirun", "driver"), ("mpirun", "all ranks")],
)
def test_a_drain_finishes_its_replies_and_ends_the_ranks(cairn, tiny_k31, job, launch, whom):
    flags = ["--tp", 2, "--max-sequences", 1, "--drain-timeout", 1000]
    with Server(cairn, tiny_k31, *flags, env=job.env, wrapper=["setsid", *job.wrapper(launch, 2)]) as s:
        with dial(s, raw_post(TEXT, ENDLESS)):
            wait_for_metric(s, "cairn_sequences_running", lambda n: n == 1)
            client = dial(s, raw_post(TEXT, SHORT))
            wait_for_metric(s, "cairn_sequences_waiting", lambda n: n == 1)
            if whom == "terminal":
                os.killpg(s.process.pid, signal.SIGINT)
            else:
                os.kill(job.driver(launch, s.process), signal.SIGTERM)
            if whom == "all ranks":
                os.kill(job.rank(1), signal.SIGTERM)
            s.wait_for_log("draining")
            time.sleep(2.5)  # mpirun, had it been signalled, would have killed the ranks by now
        with client:
            assert json.load(reply_on(client))["usage"]["completion_tokens"] == 4
        assert s.process.wait(TIMEOUT) == 0
        assert not job.processes()
    assert all(line.startswith("req_") for line in s.log().partition("draining")[2].splitlines()[1:])
    job.wait_until_gone()


@pytest.mark.parametrize("launch", LAUNCHES)
def test_idle_ranks_sleep(cairn, tiny_k31, job, launch):
    """One thread that spun or napped would use or wake hundreds of times as much."""
    with Server(cairn, tiny_k31, *FOUR_RANKS, env=job.env, wrapper=job.wrapper(launch, 4)) as s:
        complete(s, IDS)
        pids = job.processes()

        def usage():
            return sum(map(cpu_seconds, pids)), sum(map(wakeups, pids))

        time.sleep(0.5)
        before, began = usage(), time.monotonic()
        time.sleep(2)
        after, seconds = usage(), time.monotonic() - began
        assert after[0] - before[0] < 0.05 * seconds
        assert 0 < after[1] - before[1] < 10 * len(pids) * seconds
        os.kill(job.driver(launch, s.process), signal.SIGTERM)
        s.process.wait(TIMEOUT)


STREAM = """
import sys, urllib.request
request = urllib.request.Request(sys.argv[1], sys.argv[2].encode(), {"Content-Type": "application/json"})
for line in urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request):
    print(line.decode(), end="", flush=True)
"""


@pytest.mark.cpu_only("the stand-in's HCCL needs one network namespace")
def test_ranks_on_two_hosts(cairn, tiny_k31, job):
    exact = ["--precision", "exact"]
    with two_hosts() as (north, south):
        mpirun = mpirun_across(job, north, south, ranks_on_each=2)

        # Each layer's sums cross the link, which makes far more bytes than the start and the logits do.
        assert_same_answer(
            score(cairn, tiny_k31, job, mpirun, "--tp", 4, *exact), score(cairn, tiny_k31, job, [], *exact)
        )
        config = json.loads((tiny_k31 / "config.json").read_text())["text_config"]
        assert min(south.traffic()) > 4 * len(IDS) * config["hidden_size"] * config["num_hidden_layers"]

        with Server(
            cairn, tiny_k31, *FOUR_RANKS, "--rank-timeout", 3, env=job.env, wrapper=mpirun, wait=False
        ) as s:
            s.status = 1
            assert s.process.stdout.readline(), s.log()
            request = [s.url + TEXT, json.dumps(ENDLESS | {"stream": True})]
            command = [*north.wrapper, sys.executable, "-c", STREAM, *request]
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as client:
                assert client.stdout.readline().startswith("data: ")
                south.do("ip link set link0 down")
                last = client.stdout.read().strip().splitlines()[-1]
            cause = s.wait_for_log(r"cairn: (rank [23] on south: it has been silent for 3 s)")[1]
            assert cause in json.loads(last.removeprefix("data: "))["error"]["message"]
            wait_for(
                lambda: all(about(pid, "comm") != "cairn\n" for pid in job.processes()),
                "the ranks on both sides of the cut to end",
            )
            south.do("ip link set link0 up")  # mpirun waits to hear that from its daemon
            s.process.wait(TIMEOUT)
        job.wait_until_gone()
