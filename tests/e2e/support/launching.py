"""Gateways that start their own replicas."""

import contextlib
import json
import os
import signal
from pathlib import Path

from support.gateway import Gateway, write_config
from support.server import wait_for

QUICK = {"grow_after": 0.4, "shrink_after": 0.5, "retry_after": 0.05}


def serve_command(cairn, model, *flags):
    return [str(word) for word in (cairn.path, "serve", model, "--threads", 1, "--memory", "512M", *flags)]


def shell(script, *words):
    """The words are $0, $1 and so on."""
    return ["sh", "-c", script, *map(str, words)]


def lives(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except OSError:
        return False


class Launching(Gateway):
    """Its launches end with it, unless `launcher` says otherwise. After a failure they are killed.

    `workers` are given by flags, and `listed` are the config's.
    """

    def __init__(self, cairn, folder, launcher, scaling, workers=(), listed=(), **config):
        self.path, self.state = folder / "gateway.json", folder / "gateway.json.state"
        self.config = {"workers": listed, "health_interval": 0.1} | config
        self.config |= {"launcher": launcher and {"stop_on_exit": True} | launcher}
        self.rescale(**scaling)
        super().__init__(cairn, "--config", self.path, workers=workers)

    def __exit__(self, failure, *rest):
        if failure:
            self.process.kill()
            with contextlib.suppress(OSError):
                for launch in json.loads((self.state / "launches.json").read_text())["launches"]:
                    if session := launch["process"]["session"]:
                        os.killpg(session, signal.SIGKILL)
        super().__exit__(failure, *rest)

    def rescale(self, **scaling):
        write_config(self.path, self.config | {"scaling": QUICK | scaling})

    def launches(self, *states):
        found = self.report()["launcher"]["launches"]
        return [launch for launch in found if not states or launch["state"] in states]

    def wait_for_launches(self, count, state="running"):
        """At least so many."""
        return wait_for(
            lambda: len(found := self.launches(state)) >= count and found, f"{count} to be {state}"
        )

    def wanted(self, pool="plain"):
        return self.metrics().get(f'cairn_gateway_wanted_replicas{{pool="{pool}"}}')

    def reasons(self):
        return "\n".join(f"{d['action']}: {d['reason']}" for d in self.report()["decisions"])
