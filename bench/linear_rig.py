"""Ways to give cairn an input, and to learn the CPU time that it took."""

import json
import resource
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from harness import Record
from load_clients import HOST, TIMEOUT_S, answered, server_process

ADMIN_TOKEN = "linear"

Trial = Callable[[], float]  # gives CPU seconds


def cpu_seconds(pid: int) -> float:
    """Of all its threads, living or ended, by the clock that clock_getcpuclockid names."""
    return time.clock_gettime(~pid << 3 | 2)


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def command(*words: object, given: Record | None = None, wanted: str = "") -> Trial:
    """`given` goes to standard input. The output must hold `wanted`, so that no refusal passes for speed."""
    text = json.dumps(given)

    def trial() -> float:
        before = children_seconds()
        done = subprocess.run(
            list(map(str, words)), input=text, capture_output=True, text=True, timeout=TIMEOUT_S, check=False
        )
        if done.returncode != 0 or wanted not in done.stdout:
            raise SystemExit(f"{words[0]} failed: {done.stderr[-500:]}{done.stdout[:500]}")
        return children_seconds() - before

    return trial


@dataclass
class Listener:
    port: int
    pid: int

    def fetch(self, path: str, body: Record | None = None, headers: Record | None = None) -> bytes:
        all_headers = {"Authorization": f"Bearer {ADMIN_TOKEN}"} | (headers or {})
        with answered(self.port, path, body, all_headers) as response:
            return response.read()

    def call(self, path: str, body: Record | None = None, headers: Record | None = None) -> Trial:
        def trial() -> float:
            before = cpu_seconds(self.pid)
            self.fetch(path, body, headers)
            return cpu_seconds(self.pid) - before

        return trial


def agree_to_all(door: socket.socket) -> None:
    """Passes every health check, until the socket is closed."""
    while door.fileno() >= 0:
        with suppress(OSError), door.accept()[0] as caller:
            caller.recv(4096)
            caller.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")


class Rig(ExitStack):
    """Owns a scratch folder's files, and servers, which start when they are first wanted."""

    def __init__(self, cairn: Path, folder: Path, smollm2: Path) -> None:
        super().__init__()
        self.cairn, self.tools, self.folder, self.smollm2 = cairn, cairn.parent / "tests", folder, smollm2
        self.listeners: dict[tuple[object, ...], Listener] = {}

    def listener(self, *words: object, ready_path: str) -> Listener:
        if words not in self.listeners:
            log = self.folder / f"{len(self.listeners)}.log"
            started = self.enter_context(server_process([self.cairn, *words], ready_path, log))
            self.listeners[words] = Listener(*started)
        return self.listeners[words]

    def server(self, model: Path, *flags: object) -> Listener:
        sizes = ["--threads", 1, "--max-context", 1024, "--max-sequences", 1, "--request-memory", "2G"]
        return self.listener("serve", model, *sizes, *flags, ready_path="/ready")

    def gateway(self, *flags: object, ready_path: str) -> Listener:
        usual = ["--admin-token", ADMIN_TOKEN, "--health-interval", 86400, "--health-timeout", TIMEOUT_S]
        return self.listener("gateway", *usual, *flags, ready_path=ready_path)

    def fleet(self, n_workers: int) -> Listener:
        """A gateway whose workers have all been checked, so that it does nothing unasked."""
        if not (config := self.folder / f"gateway-{n_workers}.json").exists():
            door = self.enter_context(socket.create_server((HOST, 0), backlog=n_workers))
            threading.Thread(target=agree_to_all, args=(door,), daemon=True).start()
            urls = [f"http://{HOST}:{door.getsockname()[1]}/{i}" for i in range(n_workers)]
            config.write_text(json.dumps({"format": 1, "workers": urls}))
        gateway = self.gateway("--config", config, ready_path="/ready")
        while any(r["state"] != "ready" for r in json.loads(gateway.fetch("/admin/status"))["replicas"]):
            time.sleep(2)
        return gateway

    def model(self, name: str, like: Path, changed: dict[str, Record]) -> Path:
        """Links to a model's files, but for some JSON ones."""
        (folder := self.folder / name).mkdir(exist_ok=True)
        for file in like.iterdir():
            if file.name not in changed and not (folder / file.name).exists():
                (folder / file.name).symlink_to(file.resolve())
        for file_name, content in changed.items():
            (folder / file_name).write_text(json.dumps(content))
        return folder
