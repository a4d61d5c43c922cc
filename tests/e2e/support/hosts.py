"""Two hosts on one machine: network namespaces with their own host names, and a veth pair between them.

They lie in a user namespace of their own, so they need no root and cannot reach the machine's network.
"""

import contextlib
import shlex
import subprocess
from pathlib import Path

import pytest

NETWORK = "10.77.0.0/24"
NAMES = ["north", "south"]
ADDRESSES = ["10.77.0.1", "10.77.0.2"]
DEAD_END = "10.78.0.1"  # an address of north's, to which south's packets get lost


class Host:
    """Its namespaces last as long as a process that waits for its input to end."""

    def __init__(self, stack, unshare):
        command = [*unshare, "--net", "--uts", "sh", "-c", "echo made; cat"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        holder = stack.enter_context(subprocess.Popen(command, text=True, **pipes))
        if (said := holder.stdout.readline()) != "made\n":
            pytest.skip(f"cannot make network namespaces here: {said}")
        self.pid = holder.pid
        self.enter = ["nsenter", "--target", str(self.pid), "--net", "--uts"]
        self.wrapper = [*self.enter, "--user", "--preserve-credentials"]

    def run(self, script):
        script = f"PATH=$PATH:/usr/sbin:/sbin; {script}"
        return subprocess.run(
            [*self.wrapper, "sh", "-ec", script], capture_output=True, text=True, check=False
        )

    def do(self, script):
        done = self.run(script)
        assert done.returncode == 0, done.stderr

    def traffic(self):
        """The bytes that its link has received and sent."""
        row = Path(f"/proc/{self.pid}/net/dev").read_text().partition("link0:")[2].split()
        return int(row[0]), int(row[8])


@contextlib.contextmanager
def two_hosts():
    with contextlib.ExitStack() as stack:
        north = Host(stack, ["unshare", "--user", "--map-root-user"])
        south = Host(stack, [*north.wrapper, "unshare"])
        made = north.run("ip link add spare0 type veth peer name spare1")
        if made.returncode != 0 and "not found" not in made.stderr:
            pytest.skip(f"cannot make a veth pair here: {made.stderr}")
        north.do(f"ip address add {DEAD_END}/32 dev spare0; ip link set spare0 up")
        north.do(f"ip link add link0 type veth peer name link0 netns {south.pid}")
        for host, name, address in zip([north, south], NAMES, ADDRESSES, strict=True):
            host.do(f"hostname {name}; ip address add {address}/24 dev link0")
            host.do("ip link set lo up; ip link set link0 up")
        south.do(f"ip route add {DEAD_END} via 10.77.0.99")
        yield north, south


def mpirun_across(job, north, south, ranks_on_each):
    """The start of a command line. A script takes the place of ssh."""
    agent = job.scratch / "go-south"
    agent.write_text(f'#!/bin/sh\nshift\nexec {shlex.join(south.enter)} sh -c "$*"\n')
    agent.chmod(0o755)
    hosts = ",".join(f"{address}:{ranks_on_each}" for address in ADDRESSES)
    options = ["--host", hosts, "--mca", "plm_rsh_agent", agent]
    return [
        *north.wrapper,
        *job.mpirun(2 * ranks_on_each, *options, network=NETWORK, transports="self,vader,tcp"),
    ]
