"""comm/ alone, through tests/tools/drive_ranks.c: launching, orders, exchanges and faults."""

import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.program import Program
from support.ranks import LAUNCHES, Job, about, environment, pause, thread_ids
from support.server import TIMEOUT, wait_for

HOST = socket.gethostname()[:63]
ERR_CORRUPT, ERR_IO = 4, 9
SHORT_S, NEVER_S = 1.5, 1000  # timeouts: a fault that needs none must be found without one
# When a rank dies mpirun closes the driver's input, so one that is still reading may leave before it hears.
AWAIT_FAILURE = "await 1000"
ONE_EXCHANGE = "start\nall exchange 1000\nawait 2\n"

both_ways = pytest.mark.parametrize("launch", LAUNCHES)


@pytest.fixture(scope="module")
def tool(build_dir):
    return Program(build_dir / "tests/drive_ranks")


@pytest.fixture
def job():
    with Job() as job:
        yield job


class Driver:
    def __init__(self, job, command, env):
        self.job, self.errors = job, job.scratch / "errors"
        with self.errors.open("w") as errors:
            self.process = subprocess.Popen(
                command,
                env=os.environ | job.env | env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                start_new_session=True,
            )

    def tell(self, *lines):
        print(*lines, sep="\n", file=self.process.stdin, flush=True)

    def hear(self):
        return self.process.stdout.readline().rstrip("\n")

    def ask(self, line, n_answers=1):
        self.tell(line)
        return sorted(self.hear() for _ in range(n_answers))

    def start(self):
        first, *pids = self.ask("start")[0].split() or [""]
        assert first == "started", self.log()
        self.pids = [int(pid) for pid in pids]
        assert set(self.pids) <= self.job.processes().keys()
        return self

    def log(self):
        return self.errors.read_text()

    def end(self):
        """Returns the exit status, once the whole job is gone."""
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.close()
        self.rest = self.process.stdout.read()
        status = self.process.wait(TIMEOUT)
        self.job.wait_until_gone()
        return status

    def fails(self, rank, cause, code=ERR_IO):
        line = self.hear()
        assert re.fullmatch(f"failure {code} rank {rank} on {re.escape(HOST)}: .*{cause}.*", line), self.log()
        with contextlib.suppress(BrokenPipeError):
            self.tell(AWAIT_FAILURE)
        assert self.end() != 0
        assert self.rest == ""


@pytest.fixture
def drive(tool, job):
    def begin(launch, n_ranks, timeout_s=NEVER_S, env=None):
        command = [*job.wrapper(launch, n_ranks), tool.path, str(n_ranks), str(timeout_s)]
        return Driver(job, command, env or {})

    return begin


def from_all(n_ranks, answer):
    return [f"{rank} {answer}" for rank in range(n_ranks)]


def has_cpu_quota():
    groups = Path("/sys/fs/cgroup")
    limits = [*groups.glob("**/cpu.max"), *groups.glob("cpu/**/cpu.cfs_quota_us")]
    return any(path.read_text()[0].isdigit() for path in limits)


# Orders and exchanges


@both_ways
def test_exchanges_deliver_every_byte(drive, launch):
    driver = drive(launch, 5).start()
    for size in (0, 1, 4093, 2**17, 2**18 - 1, 2**18, 1_300_001):
        assert driver.ask(f"all exchange {size}", 5) == from_all(5, "right")
    assert driver.end() == 0
    assert driver.log() == ""


def test_an_exchange_may_pass_two_gigabytes(drive):
    driver = drive("self", 2).start()
    driver.tell(f"0 send {2**31 + 5}")
    assert driver.ask(f"1 receive {2**31 + 5}", 2) == ["0 done", "1 right"]
    assert driver.end() == 0


@both_ways
def test_orders_and_replies_keep_their_bytes_and_their_order(drive, launch):
    driver = drive(launch, 2).start()
    sizes = [1, 7, 16_300, 16_384, 40_000_003, *range(1, 3000, 37), 100_000]
    driver.tell("1 block 300", *(f"1 echo {size}" for size in sizes))
    assert [driver.hear() for _ in range(len(sizes) + 1)] == ["1 done", *(f"1 echoed {n}" for n in sizes)]
    assert driver.end() == 0


@both_ways
def test_sending_does_not_wait_for_a_busy_rank_and_stopping_ends_it(drive, launch):
    driver = drive(launch, 3).start()
    driver.tell("1 block 1000000", "1 echo 30000000", "2 receive 100")
    assert driver.ask("0 echo 5") == ["0 echoed 5"]
    assert driver.ask("stop") == ["stopped"]
    assert driver.end() == 0
    assert driver.log() == ""


@both_ways
def test_the_status_follows_the_rank(drive, launch):
    driver = drive(launch, 2, SHORT_S).start()
    assert driver.ask("1 count 50") == ["1 done"]
    status = wait_for(lambda: re.fullmatch(r"host (.*) memory (\d+) counter 50", driver.ask("status 1")[0]))
    resident = 1024 * int(re.search(r"VmRSS:\s*(\d+)", about(driver.pids[1], "status"))[1])
    assert (status[1], int(status[2])) == (HOST, pytest.approx(resident, rel=0.2))
    assert driver.end() == 0


@both_ways
def test_ranks_log_only_warnings(drive, launch):
    driver = drive(launch, 2).start()
    assert driver.ask("all say", 2) == from_all(2, "done")
    assert driver.end() == 0
    assert sorted(driver.log().splitlines()) == [f"cairn: warning: a warning from rank {n}" for n in (0, 1)]


@both_ways
def test_ranks_share_the_cores_and_the_memory(drive, launch):
    machine = {"HWLOC_SYNTHETIC": "package:2 [numa] core:6 pu:2"}
    driver = drive(launch, 3, env=machine)
    means = re.fullmatch(r"found (\d) threads (\d+) memory (\d+)", driver.ask("survey")[0])
    threads = [int(line.split()[2]) for line in driver.start().ask("all place", 3)]
    assert int(means[1]) == (3 if launch == "mpirun" else 0)
    assert int(means[2]) == max(threads)
    assert threads == [3, 3, 6] or (has_cpu_quota() and sum(threads) < 12)
    assert 0 < int(means[3]) <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") / 3
    assert driver.end() == 0


def test_a_rank_is_bound_to_its_numa_domain(drive):
    if not {0, 1} <= os.sched_getaffinity(0):
        pytest.skip("needs CPUs 0 and 1")
    driver = drive("self", 2, env={"HWLOC_SYNTHETIC": "package:2 [numa] core:1 pu:1"}).start()
    assert driver.ask("all place", 2) == from_all(2, "threads 1 cpus 1")
    for rank, pid in enumerate(driver.pids):
        assert {rank} in [os.sched_getaffinity(int(thread)) for thread in thread_ids(pid)]
    assert driver.end() == 0


# Launching


def test_ranks_that_were_never_needed_leave_quietly(drive):
    driver = drive("mpirun", 3)
    assert driver.ask("survey")[0].startswith("found 3 ")
    assert driver.end() == 0
    assert driver.log() == ""


def test_a_layout_must_match_mpirun(tool, job):
    env, *command = job.mpirun(2)
    done = Program(env)(*command, tool.path, 3, 1, input="survey\n", env=job.env, status=1)
    assert done.stderr.count("the layout has 3 ranks, but mpirun started 2") == 1


def test_the_only_process_of_an_mpirun_starts_its_own_ranks(tool, job):
    env, *command = job.mpirun(1)
    done = Program(env)(*command, tool.path, 2, NEVER_S, input=ONE_EXCHANGE, env=job.env)
    assert done.stdout.count("right") == 2
    assert not job.processes()


def test_several_start_at_once(tool, job):
    with ThreadPoolExecutor(5) as pool:
        runs = list(pool.map(lambda _: tool(2, NEVER_S, input=ONE_EXCHANGE, env=job.env), range(5)))
    assert [(done.stdout.count("right"), done.stderr) for done in runs] == [(2, "")] * 5
    assert not job.processes()


def test_a_start_needs_no_ssh_and_ignores_a_batch_job(tool, job, tmp_path):
    folder = tmp_path / "it's a $folder; with spaces"
    folder.mkdir()
    (tmp_path / "mpirun").symlink_to(shutil.which("mpirun"))
    (tmp_path / "false").symlink_to(shutil.which("false"))
    batch = {
        "SLURM_JOBID": 1,
        "SLURM_NODELIST": "(not a list",
        "SLURM_TASKS_PER_NODE": "?",
        "SLURM_NTASKS": 9,
    }
    copy = Program(shutil.copy(tool.path, folder))
    done = copy(2, NEVER_S, input=ONE_EXCHANGE, env=job.env | batch | {"PATH": tmp_path})
    assert (done.stdout.count("right"), done.stderr) == (2, "")


def test_a_build_without_mpi_refuses_ranks(build_dir, job):
    alone = Program(build_dir / "tests/drive_no_ranks")
    assert "make MPI=ON" in alone(2, 1, input="survey\n", status=1).stderr
    env, *command = job.mpirun(3)
    assert "cannot run on 3 ranks" in Program(env)(*command, alone.path, 1, 1, env=job.env, status=1).stderr
    env, *command = job.mpirun(1)
    assert Program(env)(*command, alone.path, 1, 1, env=job.env).stderr == ""


def test_the_library_needs_no_mpi(build_dir):
    needed = Program("ldd")(build_dir / "libcairn.so").stdout
    assert "libjansson" in needed
    assert not re.search("libmpi|libhwloc", needed)


def test_a_missing_mpirun_is_named(tool, tmp_path):
    assert "install openmpi-bin" in tool(2, 1, input="survey\n", env={"PATH": tmp_path}, status=1).stderr


def test_the_users_settings_win_and_mpirun_says_why_it_failed(tool, job):
    done = tool(2, NEVER_S, input="start\n", env=job.env | {"OMPI_MCA_plm_rsh_agent": "no-such"}, status=1)
    assert re.fullmatch(r"cairn: mpirun ended with status \d+; mpirun said: .*no-such.*\n", done.stderr)


def test_a_failure_of_mpi_init_is_reported(tool, job):
    done = tool(2, NEVER_S, input="start\n", env=job.env | {"OMPI_MCA_pml": "no-such"}, status=1)
    assert re.search(rf"cairn: rank \d on {HOST}: .* has died in MPI_Init", done.stderr)


def test_what_is_launched_inherits_nothing(tool, job):
    with socket.socket() as secret:
        blocking = ["env", "--block-signal=USR1", "--ignore-signal=USR2"]
        process = subprocess.Popen(
            [*blocking, tool.path, "2", str(NEVER_S)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | job.env,
            pass_fds=[secret.fileno()],
            bufsize=0,
        )
        with process:
            process.stdin.write(b"start\n")
            assert process.stdout.readline().startswith(b"started")
            for pid in job.processes().keys() - {process.pid}:
                held = {path.stat().st_ino for path in Path(f"/proc/{pid}/fd").iterdir()}
                assert os.fstat(secret.fileno()).st_ino not in held
                assert os.getpgid(pid) != os.getpgid(process.pid)
            mpirun = job.named("mpirun")
            assert Path(f"/proc/{mpirun}/fd/0").readlink() == Path("/dev/null")
            assert "SigBlk:\t0000000000000000" in about(mpirun, "status")


def test_nothing_listens_beyond_loopback(drive, job):
    driver = drive("self", 2).start()
    listing = subprocess.run(["ss", "-Hlnptx"], capture_output=True, text=True, check=True).stdout
    ours = [row for row in listing.splitlines() if any(f"pid={pid}," in row for pid in job.processes())]
    can_trace = (
        os.geteuid() == 0 and int(re.search(r"CapEff:\s*(\w+)", about("self", "status"))[1], 16) >> 19 & 1
    )
    assert ours, "mpirun listens for its ranks"
    for row in ours:
        assert '"mpirun' in row, "the driver's socket closes when all are in"
        assert not can_trace or re.search(r"127\.0\.0\.1|%lo:", row)
    assert driver.end() == 0


def test_strangers_do_not_disturb_the_start(drive, job):
    driver = drive("self", 2, env=job.before_ranks("[ $RANK = 1 ] && kill -STOP $$"))
    driver.tell("start")
    late = job.rank(1)
    wait_for(lambda: "State:\tT" in about(late, "status"))
    address = "\0cairn-" + environment(late)["CAIRN_INVITATION"][:32]
    with contextlib.ExitStack() as strangers:
        for words in [b""] * 300 + [b"GET / HTTP/1.1\r\n\r\n", bytes(1000), b"0" * 160 + b"\1" + bytes(7)]:
            stranger = strangers.enter_context(socket.socket(socket.AF_UNIX))
            stranger.connect(address)
            stranger.recv(32)
            stranger.sendall(words)
        assert stranger.recv(1) == b""
        os.kill(late, signal.SIGCONT)
        assert driver.hear().startswith("started")
    assert driver.ask("all exchange 10", 2) == from_all(2, "right")
    assert driver.end() == 0


@both_ways
def test_a_rank_of_another_version_is_refused(drive, job, tool, tmp_path, launch):
    other = Path(shutil.copy(tool.path, tmp_path))
    other.write_bytes(re.sub(rb", protocol \d", b", protocol X", other.read_bytes()))
    driver = drive(launch, 3, env=job.before_ranks(f'[ $RANK = 2 ] && shift && exec {other} "$@"'))
    driver.tell("start")
    assert driver.end() == 1
    ours = "rank 0" if launch == "mpirun" else "this"
    assert len(re.findall(f"rank 2 on {HOST}: it is cairn .*, protocol X, but {ours} is", driver.log())) == 1


# Faults of ranks


@both_ways
@pytest.mark.parametrize("rank", [0, 1])
def test_a_failed_rank_gives_its_own_error(drive, launch, rank):
    driver = drive(launch, 3).start()
    driver.tell(f"{1 - rank} exchange 100", "2 exchange 100", f"{rank} fail")
    driver.fails(rank, "it was told to fail", ERR_CORRUPT)
    if launch == "self":
        assert driver.log() == "cairn: the ranks have failed\n"


@both_ways
@pytest.mark.parametrize(("order", "cause"), [("exit 0", "has died"), ("return", "before it was dismissed")])
def test_a_rank_that_leaves_is_named(drive, launch, order, cause):
    driver = drive(launch, 3).start()
    driver.tell(f"2 {order}\n{AWAIT_FAILURE}")
    driver.fails(2, cause)


@both_ways
def test_a_killed_rank_is_named_and_not_those_that_wait_for_it(drive, launch):
    driver = drive(launch, 4).start()
    driver.tell("0 exchange 900000", "1 exchange 900000", "3 exchange 900000")
    driver.ask(f"status 0\n{AWAIT_FAILURE}")
    os.kill(driver.pids[2], signal.SIGKILL)
    driver.fails(2, rf"\(pid {driver.pids[2]}\) has died")
    if launch == "self":
        assert driver.log() == "cairn: the ranks have failed\n"


@both_ways
@pytest.mark.parametrize("order", ["status 0", "all exchange 900000", "1 echo 30000000"])
def test_a_stopped_rank_is_named(drive, launch, order):
    driver = drive(launch, 2, SHORT_S).start()
    pause(driver.pids[1])
    if order.startswith("status"):
        driver.ask(order)
    else:
        driver.tell(order)
    driver.fails(1, f"silent for {SHORT_S} s")


@both_ways
@pytest.mark.parametrize("verb", ["block", "miscount"])
def test_a_stuck_rank_is_named_and_not_those_that_wait_for_it(drive, launch, verb):
    driver = drive(launch, 3, SHORT_S).start()
    driver.tell(f"1 {verb} 1000000", "all exchange 900000")
    driver.fails(1, f"no progress for {SHORT_S} s")


def test_a_rank_that_never_comes_to_an_exchange_is_named(drive):
    driver = drive("self", 4, SHORT_S).start()
    driver.tell("0 receive 10", "3 receive 10")
    driver.fails(2, "rank 3 has waited")


@pytest.mark.parametrize(("sent", "cause"), [(20, "MPI_ERR_TRUNCATE"), (5, "fewer bytes")])
def test_an_error_in_an_exchange_is_the_ranks_failure(drive, sent, cause):
    driver = drive("self", 2).start()
    assert driver.ask(f"0 send {sent}") == ["0 done"]
    driver.tell("1 receive 10")
    driver.fails(1, f"an exchange with rank 0 failed: .*{cause}")


@pytest.mark.parametrize(("launch", "order"), [("self", "compute 3500"), ("mpirun", "count 3500")])
def test_long_work_and_long_rest_are_no_faults(drive, launch, order):
    driver = drive(launch, 2, SHORT_S).start()
    driver.tell(f"0 {order}", "0 send 10")
    assert driver.ask("1 receive 10", 3) == ["0 done", "0 done", "1 right"]
    time.sleep(1.5 * SHORT_S)
    assert driver.ask("all exchange 10", 2) == from_all(2, "right")
    assert driver.end() == 0


@both_ways
def test_a_suspended_job_goes_on(drive, job, launch):
    driver = drive(launch, 3, SHORT_S).start()
    assert driver.ask("all exchange 10", 3) == from_all(3, "right")
    everyone = [*([driver.process.pid] if launch == "self" else []), *driver.pids]
    for pid in everyone:
        pause(pid)
    time.sleep(2 * SHORT_S)
    for pid in everyone:
        os.kill(pid, signal.SIGCONT)
        time.sleep(0.05)
    assert driver.ask("all exchange 10", 3) == from_all(3, "right")
    assert driver.end() == 0


@both_ways
def test_a_rank_outlives_a_signal_to_the_whole_job(drive, launch):
    driver = drive(launch, 2).start()
    os.kill(driver.pids[1], signal.SIGTERM)
    os.kill(driver.pids[1], signal.SIGINT)
    assert driver.ask("all exchange 10", 2) == from_all(2, "right")
    assert driver.end() == 0


# Faults of the start


@pytest.mark.parametrize(
    ("launch", "sign", "message"),
    [
        ("self", "KILL", f"cairn: rank 1 on {HOST}: it did not start"),
        ("self", "STOP", f"cairn: rank 1 on {HOST}: it did not start within 5 s"),
        ("mpirun", "KILL", "the job has been aborted"),  # mpirun names it, but not always
        ("mpirun", "STOP", f"cairn: rank 1 on {HOST}: its process is stopped"),
    ],
)
def test_a_rank_that_does_not_reach_mpi_init(drive, job, launch, sign, message):
    env = job.before_ranks(f"[ $RANK = 1 ] && kill -{sign} $$")
    driver = drive(launch, 3, env=env | {"CAIRN_JOIN_TIMEOUT": "5" if sign == "STOP" else "1000"})
    driver.tell("start")
    assert driver.end() != 0
    assert message in driver.log()


@pytest.mark.parametrize(("launch", "given"), [("self", "20m"), ("self", "0"), ("mpirun", "20m")])
def test_a_join_timeout_that_is_no_number_of_seconds_is_refused(drive, launch, given):
    driver = drive(launch, 2, env={"CAIRN_JOIN_TIMEOUT": given})
    with contextlib.suppress(BrokenPipeError):
        driver.tell("start")
    assert driver.end() != 0
    assert f'CAIRN_JOIN_TIMEOUT is "{given}", but must be a number of seconds' in driver.log()


@pytest.mark.parametrize(("sign", "cause"), [(signal.SIGKILL, "has died"), (signal.SIGSTOP, "silent")])
def test_a_rank_that_does_not_leave_mpi_init(drive, job, sign, cause):
    driver = drive("self", 3, SHORT_S, env=job.before_ranks("[ $RANK = 0 ] && kill -STOP $$"))
    driver.tell("start")
    pid = job.rank(2)
    wait_for(lambda: len(thread_ids(pid)) > 2, "MPI to start its threads")
    os.kill(pid, sign)
    assert driver.end() == 1
    assert re.match(f"cairn: rank 2 on {HOST}: .*{cause}", driver.log())


def test_a_failure_before_the_start_is_logged(drive, job):
    driver = drive("mpirun", 3)
    driver.ask(f"survey\n{AWAIT_FAILURE}")
    os.kill(job.rank(2), signal.SIGKILL)
    assert driver.process.wait(TIMEOUT) != 0
    assert f"cairn: rank 2 on {HOST}: its process" in driver.log()
    job.wait_until_gone()


# Faults of the driver and of mpirun


@both_ways
def test_all_end_with_a_killed_driver(drive, launch):
    driver = drive(launch, 4).start()
    driver.tell("1 compute 1000000", "3 receive 10")
    driver.ask("status 0")
    pause(driver.pids[2])
    os.kill(driver.pids[0] if launch == "mpirun" else driver.process.pid, signal.SIGKILL)
    assert driver.end() != 0


@pytest.mark.parametrize(
    ("launch", "victim", "sign", "message"),
    [
        ("self", "mpirun", signal.SIGKILL, "mpirun was killed by signal 9"),
        ("self", "mpirun", signal.SIGTERM, "mpirun is ending the ranks"),
        ("self", "cairn-keeper", signal.SIGKILL, "cairn-keeper .* has died"),
    ],
)
def test_all_end_with_a_killed_launcher(drive, job, launch, victim, sign, message):
    driver = drive(launch, 3).start()
    pause(driver.pids[2])
    os.kill(job.named(victim), sign)
    assert re.match(f"failure {ERR_IO} {message}", driver.hear())
    assert driver.end() == 0
    assert driver.log() == ""


def test_all_end_with_the_users_killed_mpirun(drive, job):
    """Its pipes die with it, so the driver's words go to a file."""
    said = job.scratch / "said"
    driver = drive("mpirun", 3, env=job.before_ranks(f"[ $RANK = 0 ] && exec >{said}"))
    driver.tell("start", "await 1")
    wait_for(lambda: said.exists() and "started" in said.read_text())
    pause(job.rank(2))
    driver.process.kill()
    driver.end()
    assert re.search(r"failure .*mpirun.* has died", said.read_text())


def test_ranks_give_up_on_a_silent_rank_0(drive, job):
    driver = drive("mpirun", 2, SHORT_S).start()
    wait_for(lambda: driver.ask("1 count 10") and driver.ask("status 1")[0].endswith("counter 10"))
    pause(driver.pids[0])
    assert driver.process.wait(TIMEOUT) != 0
    assert f"cairn: rank 1 on {HOST}: rank 0 has been silent for {SHORT_S} s" in driver.log()
    job.wait_until_gone()
