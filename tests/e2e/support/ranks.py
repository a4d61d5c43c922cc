"""Starts ranks under mpirun, finds the processes of a job, and checks that none is left."""

import contextlib
import os
import re
import shutil
import signal
import tempfile
import uuid
from pathlib import Path

from support.server import wait_for

LAUNCHES = ["self", "mpirun"]


def about(pid, name):
    """A file of /proc/PID; empty if the process has gone."""
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    except OSError:
        return ""


def environment(pid):
    return dict(entry.partition("=")[::2] for entry in about(pid, "environ").split("\0") if entry)


def thread_ids(pid):
    return [path.name for path in Path(f"/proc/{pid}/task").glob("*")]


def wakeups(pid):
    statuses = [about(pid, f"task/{thread}/status") for thread in thread_ids(pid)]
    return sum(int(count) for status in statuses for count in re.findall(r"ctxt_switches:\s*(\d+)", status))


def pause(pid):
    os.kill(pid, signal.SIGSTOP)
    wait_for(lambda: "State:\tT" in about(pid, "status"), f"process {pid} to stop")


class Job:
    """A context manager for all the processes that inherit `env`, whoever their parent has become.

    Leaving it kills any that are left.
    """

    def __init__(self):
        self.env = {"CAIRN_TEST_JOB": uuid.uuid4().hex}
        self.folders = set()

    def __enter__(self):
        self.scratch = Path(tempfile.mkdtemp(prefix="cairn-job-"))  # short, since it may hold sockets
        return self

    def __exit__(self, *_):
        for pid in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for folder in (self.scratch, *self.folders):
            shutil.rmtree(folder, ignore_errors=True)

    def mpirun(self, n_ranks, *options, network="lo", transports="self,vader"):
        """The start of a command line. Each job has its own session folder: mpiruns race for a shared one."""
        settings = {
            "pml": "ob1",
            "btl": transports,
            "btl_vader_single_copy_mechanism": "none",
            "btl_vader_backing_directory": self.scratch,
            "orte_tmpdir_base": self.scratch,
            "mpi_yield_when_idle": 1,
            "oob_tcp_if_include": network,
            "btl_tcp_if_include": network,
            "plm_rsh_agent": "false",
        }
        variables = [f"OMPI_MCA_{name}={value}" for name, value in settings.items()]
        flags = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none", *map(str, options)]
        no_displays = "HWLOC_PLUGINS_BLACKLIST=hwloc_gl,hwloc_opencl"
        return ["env", no_displays, *variables, "mpirun", *flags, "-n", str(n_ranks)]

    def wrapper(self, launch, n_ranks):
        """What goes before the program, for one of LAUNCHES."""
        return self.mpirun(n_ranks) if launch == "mpirun" else []

    def before_ranks(self, script):
        """Variables that make each rank's process run a shell script first."""
        agent = self.scratch / "agent"
        agent.write_text(f'#!/bin/sh\nRANK=$OMPI_COMM_WORLD_RANK\n{script}\nexec "$@"\n')
        agent.chmod(0o755)
        return {"OMPI_MCA_orte_fork_agent": str(agent)}

    def processes(self):
        """{pid: environment} of those that are alive."""
        everyone = {int(path.name): environment(path.name) for path in Path("/proc").glob("[0-9]*")}
        ours = {pid: env for pid, env in everyone.items() if self.env.items() <= env.items()}
        self.folders |= {env["CAIRN_KEEPER_FOLDER"] for env in ours.values() if "CAIRN_KEEPER_FOLDER" in env}
        return ours

    def find(self, matches, what):
        return wait_for(lambda: [pid for pid, env in self.processes().items() if matches(pid, env)], what)[0]

    def rank(self, rank):
        """Waits for its process. Under mpirun, that of rank 0 is the driver."""
        return self.find(lambda _, env: env.get("OMPI_COMM_WORLD_RANK") == str(rank), f"rank {rank}")

    def driver(self, launch, process):
        """The process that serves or scores, given the one that the test started."""
        return self.rank(0) if launch == "mpirun" else process.pid

    def named(self, name):
        """Waits for the process of "mpirun" or "cairn-keeper"."""
        return self.find(lambda pid, _: about(pid, "comm").startswith(name), name)

    def wait_until_gone(self):
        """Asserts that no process stays, nor the folder of a launch by cairn that has been seen."""
        wait_for(lambda: not self.processes(), "the job's processes to end")
        assert not [folder for folder in self.folders if Path(folder).exists()]
