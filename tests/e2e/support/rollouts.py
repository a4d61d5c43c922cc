"""Steady conversations through a gateway, and `cairn rollout` against it."""

import contextlib
import json
import threading
import time
import uuid

from support.gateway import ADMIN_TOKEN
from support.server import read_events, wait_for
from support.traffic import CHAT

# Only a gross difference passes these limits, so a busy machine cannot.
LENIENT = {
    "steps": [30, 50],
    "step_time": 0,
    "step_requests": 5,
    "move_after": 0,
    "patience": 300,
    "max_extra_errors": 0.5,
    "max_first_token_ratio": 20,
    "max_token_time_ratio": 20,
    "max_memory_ratio": 2,
}
ENDLESS_STEP = {"step_time": 1e6}


def conversation():
    return [{"role": "user", "content": f"{uuid.uuid4().hex} " * 2}]


def take_turn(gateway, messages, max_tokens=6):
    """Streams a reply and adds it. Returns who gave it: a real worker's model name, or a mock's name."""
    body = {"messages": messages, "max_tokens": max_tokens, "ignore_eos": True, "stream": True}
    connection = gateway.send("POST", CHAT, body)
    with connection.getresponse() as reply:
        assert reply.status == 200, f"refused with {reply.status}: {reply.read()}"
        *events, last = (data for _, data in read_events(reply))
    connection.close()
    chunks = [json.loads(data) for data in events]
    assert last == "[DONE]", last
    assert chunks[-1]["choices"][0]["finish_reason"], chunks[-1]
    text = "".join(choice["delta"].get("content") or "" for chunk in chunks for choice in chunk["choices"])
    messages += [{"role": "assistant", "content": text}, {"role": "user", "content": "Go on."}]
    return chunks[0].get("model") or text.split()[0]


def conversation_with(gateway, name):
    def begin():
        messages = conversation()
        return take_turn(gateway, messages) == name and messages

    return wait_for(begin, f"a conversation with {name}")


@contextlib.contextmanager
def held_stream(gateway, mock):
    """Keeps a request open on the mock."""
    messages = conversation_with(gateway, mock.name)
    mock.gate.clear()
    with contextlib.closing(gateway.stream(CHAT, {"messages": messages, "stream": True})) as stream:
        next(stream)
        yield
    mock.gate.set()


class Load:
    """A context manager whose clients hold conversations of two turns. Each stream must end as it should."""

    def __init__(self, gateway, n_clients=3, may_be_refused=False):
        self.gateway, self.may_be_refused = gateway, may_be_refused
        self.threads = [threading.Thread(target=self.talk) for _ in range(n_clients)]
        self.stopping = threading.Event()
        self.turns, self.faults = [], []
        self.recent = []  # a turn is added to the list that is here when it begins

    def talk(self):
        while not self.stopping.is_set():
            messages = conversation()
            try:
                for _ in range(2):
                    recent = self.recent
                    recent.append(name := take_turn(self.gateway, messages))
                    self.turns.append(name)
            except Exception as fault:
                if not (self.may_be_refused and str(fault).startswith("refused with 5")):
                    self.faults.append(fault)
            time.sleep(0.002)

    def next_turns(self, n=20):
        """Who answers from now on."""
        self.recent = recent = []
        wait_for(lambda: len(recent) >= n or self.faults, "more turns")
        return set(recent)

    def __enter__(self):
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, failure, *_):
        self.stopping.set()
        for thread in self.threads:
            thread.join()
        assert failure or not self.faults, self.faults[:3]


def command(cairn, gateway, *args, status=0, env=None, **options):
    env = {"CAIRN_ADMIN_TOKEN": ADMIN_TOKEN, "CAIRN_GATEWAY": gateway.url} | (env or {})
    return cairn("rollout", *args, env=env, status=status, **options)


def start(gateway, version, *workers, status=200, **settings):
    body = {"version": version, "workers": [getattr(worker, "url", worker) for worker in workers]}
    return gateway.admin("POST", "rollout/start", body | LENIENT | settings, status)


def rollout_of(gateway):
    return gateway.admin("GET", "rollout")


def wait_for_rollout(gateway, state):
    """Fails at once if it ends in another."""

    def reached():
        rollout = rollout_of(gateway)
        assert rollout["state"] == state or rollout["state"] not in ("promoted", "rolled_back"), rollout
        return rollout if rollout["state"] == state else None

    return wait_for(reached, f"the rollout to be {state}")
