"""A gateway's config and its state folder. In the samples, workers have names in the place of their URLs."""

import contextlib

from compat.samples import LATER, Format, assert_holds, edit_json, read_json, write_json
from support.gateway import Gateway, MockWorker, chat, worker_of, write_config
from support.rollouts import ENDLESS_STEP, Load, rollout_of, start, wait_for_rollout
from support.server import wait_for
from support.traffic import CHAT

NAMES = ("first", "second")


def replace_in(folder, old, new):
    for path in folder.glob("*.*"):
        path.write_text(path.read_text().replace(old, new))


@contextlib.contextmanager
def workers(folder, *versions):
    """Two mocks, whose URLs the folder's files hold meanwhile."""
    with contextlib.ExitStack() as stack:
        reports = [{"version": version} for version in versions] or [None, None]
        mocks = [stack.enter_context(MockWorker(n, report=r)) for n, r in zip(NAMES, reports, strict=True)]
        for mock in mocks:
            replace_in(folder, f"http://{mock.name}.invalid", mock.url)
        yield mocks
        for mock in sorted(mocks, key=lambda mock: -mock.port):  # one URL may begin with the other
            replace_in(folder, mock.url, f"http://{mock.name}.invalid")


class GatewayFile(Format):
    """One that keeps a gateway from starting if it is a later release's."""

    file = None

    def make_later(self, folder):
        write_json(folder / self.file, {"format": LATER, "novelty": 1})

    def complaint(self, folder):
        flags = ("--config", folder / self.file) if self.file == "gateway.json" else ("--state-dir", folder)
        return self.cairn("gateway", "--port", 0, "--admin-token", "t", *flags, status=1).stderr


class Config(GatewayFile):
    name, file = "gateway-config", "gateway.json"

    def check(self, folder):
        with workers(folder) as (first, second), Gateway(self.cairn, "--config", folder / self.file) as g:
            replicas = {first.url: {"pool": "plain"}, second.url: {"pool": "decode", "version": "v2"}}
            assert_holds(g.replicas(), replicas)
            pools = {pool["pool"]: pool for pool in g.report()["scaling"]["pools"]}
            assert_holds(pools, {"plain": {"min": 1, "max": 4}, "decode": {"min": 0, "max": 9}})
            rollout = {"from": "default", "steps": [20, 40], "settings": {"step_time": 7}}
            assert_holds(g.admin("POST", "rollout/start", {"version": "v2"}), rollout)
            assert (folder / "kept/rollout.json").exists()


class Rollout(GatewayFile):
    """In its first step, with some evidence."""

    name, file = "rollout", "rollout.json"

    @contextlib.contextmanager
    def gateway(self, folder):
        with (
            workers(folder, "v1", "v2") as (old, new),
            Gateway(self.cairn, "--state-dir", folder, workers=[old]) as g,
        ):
            yield g, new

    def make(self, folder):
        with self.gateway(folder) as (g, new):
            start(g, "v2", new, **ENDLESS_STEP)
            wait_for_rollout(g, "judging")
            with Load(g) as load:
                load.next_turns(60)
            g.wait_until_idle()
        with self.gateway(folder) as (g, _):
            write_json(folder / "expected.json", self.lasting_part(rollout_of(g)))
        (folder / Conversations.file).unlink()

    @staticmethod
    def lasting_part(status):
        lasting = {
            name: status[name]
            for name in ("state", "stable", "from", "to", "started", "step", "steps", "settings")
        }
        return lasting | {"measures": {m["name"]: m["samples"] for m in status["measures"][:3]}}

    def check(self, folder):
        stored, expected = read_json(folder / self.file), read_json(folder / "expected.json")
        with self.gateway(folder) as (g, new):
            g.wait_for_state(new, "ready")
            assert_holds(self.lasting_part(rollout_of(g)), expected)
            assert all(expected["measures"].values())
            times = {decision["time"] for decision in rollout_of(g)["decisions"]}
            assert times >= {decision["time"] for decision in stored["decisions"]}


class Launches(GatewayFile):
    """A replica that its start command left running elsewhere."""

    name, file = "launches", "launches.json"

    @contextlib.contextmanager
    def gateway(self, folder, start_command):
        with workers(folder) as (replica, _):
            launcher = {"start": start_command, "stop": ["true"], "url": replica.url}
            config = write_config(folder / "gateway.json", {"launcher": launcher, "scaling": {"max": 1}})
            with Gateway(self.cairn, "--config", config, "--state-dir", folder) as g:
                g.wait_for_state(replica, "ready")
                yield g, replica

    def make(self, folder):
        with self.gateway(folder, ["echo", "job-7"]) as (g, _):
            wait_for(lambda: g.report()["launcher"]["launches"][0]["state"] == "running")
        for path in set(folder.iterdir()) - {folder / self.file}:
            path.unlink()
        # Its process ids must never be taken for this machine's.
        edit_json(folder / self.file, boot="00000000-0000-0000-0000-000000000000")

    def check(self, folder):
        [stored] = read_json(folder / self.file)["launches"]
        with self.gateway(folder, ["false"]) as (g, replica):
            kept = {
                name: stored[name] for name in ("id", "pool", "version", "state", "reason", "began", "job")
            }
            assert_holds(g.report()["launcher"]["launches"], [kept | {"url": replica.url}])


class Conversations(Format):
    name, file = "conversations", "conversations.txt"

    @contextlib.contextmanager
    def gateway(self, folder):
        with workers(folder) as mocks, Gateway(self.cairn, "--state-dir", folder, workers=mocks) as g:
            yield g, mocks

    @staticmethod
    def opening(i):
        return chat(f"Conversation {i} begins here. " * 4)["messages"]

    def make(self, folder):
        with self.gateway(folder) as (g, mocks):
            homes = [worker_of(g.post(CHAT, {"messages": self.opening(i)})) for i in range(8)]
            response = g.post("/v1/responses", {"input": "Hi"})["id"]
            [keeper] = [mock.name for mock in mocks if mock.seen[-1].path == "/v1/responses"]
        write_json(folder / "expected.json", {"homes": homes, "response": response, "keeper": keeper})

    def check(self, folder):
        expected = read_json(folder / "expected.json")
        more = [{"role": "assistant", "content": "Yes."}, {"role": "user", "content": "Go on."}]
        with self.gateway(folder) as (g, mocks):
            for i, home in enumerate(expected["homes"]):
                assert worker_of(g.post(CHAT, {"messages": self.opening(i) + more})) == home
            assert g.metrics()['cairn_gateway_placements_total{kind="returned"}'] == len(expected["homes"])
            path = f"/v1/responses/{expected['response']}"
            for _ in mocks:
                g.get(path)
            assert [mock.name for mock in mocks if mock.seen[-1].path == path] == [expected["keeper"]]

    def make_later(self, folder):
        (folder / self.file).write_text(f"cairn conversations {LATER}\nnovelty\n")

    def complaint(self, folder):
        with MockWorker() as mock, Gateway(self.cairn, "--state-dir", folder, workers=[mock]) as g:
            g.post(CHAT, chat("One to remember."))
        return g.log()
