"""The soak's processes: a gateway, and two workers of each role, of which one is never stopped."""

import argparse
import json
import os
import signal
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path

from harness import Record
from load_clients import HOST, TIMEOUT_S, on_small_disk, parse_metrics, start_server
from soak_requests import CACHE_TOKENS

ROLES = ("plain", "decode", "prefill")
ESTABLISHED = "01"
DISK, ADMIN_TOKEN = "12M", "admin"
# So tight that sequences queue and are pre-empted, and that every cache is soon full.
TIGHT = ["--max-sequences", 4, "--cache-tokens", CACHE_TOKENS, "--snapshot-memory", "2M"]
TIGHT += ["--request-memory", "16M"]
SECRET = ["--handover-key", "soak"]
SHARED = ["--max-body", "1M", "--idle-timeout", TIMEOUT_S]


def wait_until(condition: Callable[[], object], patience_s: float = TIMEOUT_S) -> bool:
    deadline = time.monotonic() + patience_s
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


class Process:
    """A server that keeps its port through restarts. Each life has a log of its own."""

    def __init__(self, name: str, command: Sequence[object], work: Path, stack: ExitStack) -> None:
        self.name, self.command, self.work = name, command, work
        # Bound but not listening, so that nothing else is given the port while the server is down.
        keeper = stack.enter_context(socket.socket())
        keeper.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        keeper.bind((HOST, 0))
        self.port: int = keeper.getsockname()[1]
        self.url = f"http://{HOST}:{self.port}"
        self.logs: list[Path] = []
        self.wrong_exits: list[int] = []
        self.start()
        stack.callback(self.stop, signal.SIGKILL)

    def start(self) -> None:
        self.logs.append(self.work / f"{self.name}-{len(self.logs)}.log")
        self.child = start_server(self.command, "/ready", self.logs[-1], self.port)
        self.n_at_start = self.n_unconnected()

    def stop(self, how: signal.Signals) -> None:
        self.child.send_signal(how)
        status = self.child.wait(TIMEOUT_S)
        if status != (0 if how == signal.SIGTERM else -how):
            self.wrong_exits.append(status)

    def await_end_of(self, request_id: str) -> None:
        wait_until(lambda: f"{request_id} POST".encode() in self.logs[-1].read_bytes())

    def get(self, path: str) -> str:
        with closing(HTTPConnection(HOST, self.port, timeout=TIMEOUT_S)) as connection:
            connection.request("GET", path, headers={"Authorization": f"Bearer {ADMIN_TOKEN}"})
            return connection.getresponse().read().decode()

    def metrics(self) -> dict[str, float]:
        return parse_metrics(self.get("/metrics"))

    def descriptors(self) -> list[Path]:
        return list(Path(f"/proc/{self.child.pid}/fd").iterdir())

    def n_unconnected(self) -> int:
        """Its descriptors, but for connections whose two ends are open."""
        rows = [line.split() for line in Path(f"/proc/{self.child.pid}/net/tcp").read_text().splitlines()]
        connected = {f"socket:[{row[9]}]" for row in rows if row[3] == ESTABLISHED}
        n = 0
        for descriptor in self.descriptors():
            with suppress(FileNotFoundError):
                n += str(descriptor.readlink()) not in connected
        return n

    def cpu_s(self) -> float:
        """Of this life, until it has been waited for."""
        try:
            fields = Path(f"/proc/{self.child.pid}/stat").read_text().rpartition(")")[2].split()
        except OSError:
            return 0
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class Fleet:
    """A steady worker's cache is on a disk that fills. A mortal one finds its own again after each death."""

    def __init__(self, options: argparse.Namespace, work: Path, stack: ExitStack) -> None:
        def worker(name: str, role: str, is_steady: bool) -> Process:
            cache = work / name
            cache.mkdir()
            command = [options.cairn, "serve", options.model, "--threads", options.threads, *TIGHT, *SHARED]
            command += ["--cache-dir", cache, "--keep-alive", 0.5, "--drain-timeout", 0.5]
            handover = ["--role", role, *SECRET, "--handover-timeout", TIMEOUT_S]
            command += ["--draft", 4] if role == "plain" else handover
            if is_steady:
                return Process(name, [*on_small_disk(cache, DISK), *command], work, stack)
            return Process(name, [*command, "--cache-dir-size", DISK], work, stack)

        self.steady = {role: worker(f"steady-{role}", role, True) for role in ROLES}
        self.mortal = {role: worker(f"mortal-{role}", role, False) for role in ROLES}
        self.workers = [*self.steady.values(), *self.mortal.values()]
        command = [options.cairn, "gateway", "--worker", ",".join(w.url for w in self.workers), *SHARED]
        command += ["--health-interval", 0.25, "--health-timeout", TIMEOUT_S, "--stall-timeout", TIMEOUT_S]
        self.gateway = Process("gateway", [*command, *SECRET, "--admin-token", ADMIN_TOKEN], work, stack)
        self.watched = [self.gateway, *self.steady.values()]
        self.past_metrics: list[dict[str, float]] = []  # of workers just before they were stopped
        self.era = 0  # is odd while a worker is down

    @contextmanager
    def outage(self) -> Iterator[None]:
        self.era += 1
        yield
        self.era += 1

    def had_outage_since(self, era: int) -> bool:
        return self.era != era or era % 2 == 1

    def replicas(self) -> dict[str, Record]:
        """The gateway's view of each worker, by URL."""
        return {r["url"]: r for r in json.loads(self.gateway.get("/admin/status"))["replicas"]}

    def is_in_service(self, worker: Process) -> bool:
        return bool(self.replicas()[worker.url]["state"] == "ready")

    def worker_of(self, response: HTTPResponse) -> Process:
        replicas, number = self.replicas(), int(response.headers["X-Cairn-Replica"])
        return next(worker for worker in self.workers if replicas[worker.url]["id"] == number)

    def total(self, metric: str) -> float:
        return sum(m.get(metric, 0) for m in [*self.past_metrics, *(w.metrics() for w in self.workers)])

    def cpu_s(self) -> float:
        """Of the servers, living and dead, and of the clients."""
        return sum(os.times()[:4]) + sum(process.cpu_s() for process in [self.gateway, *self.workers])
