"""Where rollouts, the scaler and the launcher meet. Mocks stand at the launcher's places."""

import contextlib
import json
from collections import Counter

import pytest

from support.gateway import MockWorker
from support.launching import Launching, shell
from support.rollouts import (
    ENDLESS_STEP,
    command,
    conversation,
    held_stream,
    rollout_of,
    start,
    take_turn,
    wait_for_rollout,
)
from support.server import wait_for

PATIENT = {"version": "v1", "max": 9, "shrink_after": 1e4}


class Site:
    """Hosts of one slot each. Their commands only note that they have run, and `stop` waits for `is_free`."""

    def __init__(self, cairn, folder, mocks):
        self.cairn, self.folder, self.mocks = cairn, folder, mocks
        self.notes, self.is_free = folder / "notes", folder / "free"
        self.notes.touch()
        self.is_free.touch()

    def gateway(self, n_hosts, scaling, **config):
        note, words = 'echo "$2" >>"$0"', (self.notes, self.is_free)
        wait = 'for _ in $(seq 6000); do [ -e "$1" ] && break; sleep 0.05; done'
        launcher = {
            "hosts": [mock.host for mock in self.mocks[:n_hosts]],
            "first_port": self.mocks[0].port,
            "start": shell(note, *words, "start {version} {host}"),
            "stop": shell(f"{wait}; {note}", *words, "stop {version} {host}"),
            "command_timeout": 300,
            "stop_on_exit": False,
        }
        return Launching(self.cairn, self.folder, launcher, PATIENT | scaling, **config)

    def commands(self):
        """The verb, the version and the mock's name, of each that has run."""
        names = {mock.host: mock.name for mock in self.mocks}
        return [(*words, names[host]) for *words, host in map(str.split, self.notes.read_text().splitlines())]


@pytest.fixture
def site(cairn, tmp_path):
    with contextlib.ExitStack() as stack:
        mocks = []
        for i, name in enumerate("abc"):
            mock = MockWorker(name, host=f"127.0.0.{2 + i}", port=mocks[0].port if mocks else 0)
            mocks.append(stack.enter_context(mock))
        site = Site(cairn, tmp_path, mocks)
        stack.callback(site.is_free.touch)
        yield site


def listed(*mocks):
    return [{"url": mock.url, "version": "v1"} for mock in mocks]


def versions(gateway):
    return {url: r["version"] for url, r in gateway.replicas().items() if r["state"] == "ready"}


def answerers(gateway):
    return {take_turn(gateway, conversation()) for _ in range(12)}


def test_listed_workers_are_replaced_only_in_the_launchers_own_places(cairn, site):
    a, b, outsider = site.mocks
    with site.gateway(2, {}, listed=listed(outsider, a, b)) as g:
        start(g, "v2", **ENDLESS_STEP)
        wait_for_rollout(g, "judging")
        command(cairn, g, "promote", "--wait")
        g.admin("POST", "reload")
        assert versions(g) == {a.url: "v2", b.url: "v2", outsider.url: "v1"}
        assert answerers(g) == {"a", "b"}
    wait_for(lambda: len(site.commands()) >= 4)
    assert sorted(site.commands()) == [
        (*move, name) for move in (("start", "v2"), ("stop", "v1")) for name in "ab"
    ]

    # A crash can leave the drain of a listed worker on record when its successor has been launched.
    path = g.state / "rollout.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"drained": [a.url]}))
    with site.gateway(2, {}, listed=listed(outsider, a, b)) as g:
        assert versions(g) == {a.url: "v2", b.url: "v2", outsider.url: "v1"}


def test_a_listed_worker_that_is_being_stopped_gets_nothing_after_a_restart(site):
    a, b, _ = site.mocks
    site.is_free.unlink()
    with site.gateway(2, {}, listed=listed(a, b)) as g:
        start(g, "v2", **ENDLESS_STEP)
        g.wait_for_launches(1, "stopping")
        g.kill()
    with site.gateway(2, {}, listed=listed(a, b)) as g:
        assert answerers(g) == {"b"}
        site.is_free.touch()
        wait_for_rollout(g, "judging")
        wait_for(lambda: versions(g) == {a.url: "v2", b.url: "v1"})


@pytest.mark.parametrize(
    ("order", "end", "winner"), [("promote", "promoted", "v2"), ("abort", "rolled_back", "v1")]
)
def test_a_gateway_that_is_killed_after_each_move_ends_with_the_pool_that_it_began_with(
    site, order, end, winner
):
    def moves():
        launches = json.loads((g.state / "launches.json").read_text())["launches"]
        rollout = json.loads((g.state / "rollout.json").read_text())["rollout"]
        return rollout["state"], [(launch["id"], launch["state"]) for launch in launches]

    def has_moved():
        if rollout_of(g)["state"] == "judging":
            g.admin("POST", f"rollout/{order}", status=None)
        return moves() != last

    with site.gateway(3, {"min": 3}) as g:
        g.wait_for_launches(3)
        start(g, "v2", **ENDLESS_STEP)
        g.kill()
    for _ in range(40):
        if (last := moves())[0] == end:
            break
        with site.gateway(3, {}) as g:
            wait_for(has_moved)
            g.kill()
    with site.gateway(3, {}) as g:
        assert rollout_of(g)["state"] == end
        wait_for(lambda: versions(g) == {mock.url: winner for mock in site.mocks})
        assert len(g.launches("starting", "running")) == 3
    counts = Counter((verb, name) for verb, _, name in site.commands())
    assert all(counts["start", name] <= counts["stop", name] + 1 for name in "abc"), counts


def test_a_death_during_a_rollback_is_made_up_for_once(cairn, site):
    with site.gateway(3, {}) as g, MockWorker("new") as new:
        g.wait_for_launches(1)
        start(g, "v2", new, launch=True, steps=[50], **ENDLESS_STEP)
        with held_stream(g, new):
            command(cairn, g, "abort")
            g.config["launcher"]["dead_after"] = 0.1
            g.rescale(**PATIENT)
            site.mocks[0].ready = 503
            wait_for(lambda: g.launches()[0]["state"] == "ended")
        wait_for_rollout(g, "rolled_back")
        assert (g.wanted(), [launch["version"] for launch in g.launches()].count("v1")) == (1, 2)
        assert new.url not in [launch["url"] for launch in g.launches()]  # it was never the launcher's


def test_a_version_that_stands_in_serves_only_until_the_stable_one_has_been_started(site):
    a, _, old = site.mocks
    a.ready = 503
    with site.gateway(1, {}, listed=listed(old), rollout={"stable": "v2"}) as g:
        assert answerers(g) == {"c"}
        assert [launch["version"] for launch in g.launches()] == ["v2"]
        g.wait_for_state(a, "starting")
        assert answerers(g) == {"c"}
        a.ready = 200
        wait_for(lambda: answerers(g) == {"a"})


def test_a_name_that_no_command_could_take_is_refused_before_a_replica_is_stopped(cairn, site):
    with site.gateway(2, {"min": 2}) as g:
        g.wait_for_launches(2)
        assert 'without ".."' in command(cairn, g, "start", "v2/../v1", status=1).stderr
        assert len(g.launches("running")) == 2
