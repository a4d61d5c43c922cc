"""The soak's clients: those that converse, lag, leave or err, and those that get a stream cut."""

import itertools
import random
import signal
import socket
import struct
import threading
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, suppress
from http.client import HTTPException, HTTPResponse

from harness import Record
from load_clients import HOST, TIMEOUT_S
from soak_fleet import Fleet, Process, wait_until
from soak_replies import Reply, read_reply
from soak_requests import CHAT, PATHS, RESPONSES, TEXT, Script, Turn, bad_requests, endless, post

PLAYS_A_SALT = 6  # conversations that follow one another share their caches
STORE_BYTES, PADDING_BYTES = 32 << 20, 200_000


def dial(port: int, data: bytes = b"", is_narrow: bool = False) -> socket.socket:
    client = socket.socket()
    if is_narrow:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
    client.settimeout(TIMEOUT_S)
    client.connect((HOST, port))
    client.sendall(data)
    return client


def begin(client: socket.socket) -> HTTPResponse:
    response = HTTPResponse(client)
    with suppress(OSError, HTTPException):
        response.begin()
    return response


def finish(response: HTTPResponse, pause_s: float = 0) -> Reply:
    if response.headers is None:
        return read_reply(0, False, b"")
    pieces = []
    with response, suppress(OSError, HTTPException):
        while piece := response.read1(1024 if pause_s else 1 << 16):
            pieces.append(piece)
            time.sleep(pause_s)
    is_stream = response.headers.get_content_type() == "text/event-stream"
    return read_reply(response.status, is_stream, b"".join(pieces))


def ask(port: int, path: str, body: Record) -> Reply:
    with dial(port, post(path, body)) as client:
        return finish(begin(client))


def fill_store(worker: Process) -> None:
    """Or else stored responses would take hours to reach their limit, and look like a leak."""
    item = {"role": "user", "content": "hello", "padding": "x" * PADDING_BYTES}
    for _ in range(STORE_BYTES // PADDING_BYTES + 1):
        ask(worker.port, RESPONSES, {"input": [item], "max_output_tokens": 1})


class Tally:
    """What happened, and what should not have. Any thread may add to it."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.faults: defaultdict[str, list[str]] = defaultdict(list)
        self.lock = threading.Lock()

    def count(self, what: str) -> None:
        with self.lock:
            self.counts[what] += 1

    def fault(self, kind: str, details: str) -> None:
        with self.lock:
            self.faults[kind].append(details)

    def judge(self, reply: Reply, turn: Turn, may_fail: bool) -> None:
        if reply.ending != "whole":
            self.judge_failure(reply, turn.path, may_fail)
        elif reply.answer == turn.answer:
            self.count("equal")
        else:
            self.fault("unequal", f"{turn.path} gave {reply.answer}, and alone {turn.answer}")

    def judge_failure(self, reply: Reply, path: str, may_fail: bool) -> None:
        if reply.ending == "silence":
            self.fault("silent", f"{path}: {reply}")
        elif reply.ending == "error" and may_fail:
            self.count("cut" if reply.status == 200 else "refused")
        else:
            self.fault("unexplained", f"{path}: {reply}")

    def judge_refusal(self, reply: Reply, request: bytes, status: int) -> None:
        if reply.status == status:
            self.count("bad")
        else:
            self.fault("misjudged", f"{request[:300]!r} got {reply}, not {status}")


class Clients:
    def __init__(self, fleet: Fleet, script: Script) -> None:
        self.fleet, self.script, self.port = fleet, script, fleet.gateway.port
        self.tally, self.bad_requests, self.plays = Tally(), bad_requests(), itertools.count()
        self.may_send, self.must_stop = threading.Event(), threading.Event()

    def run(self, seed: str) -> None:
        draw = random.Random(seed)
        acts = [self.converse, self.converse_slowly, self.leave, self.err]
        for act in itertools.cycle(draw.sample([*acts, self.converse, self.leave], 6)):
            if not self.may_go_on():
                return
            act(draw)

    def may_go_on(self) -> bool:
        self.may_send.wait()
        return not self.must_stop.is_set()

    def salt(self) -> Record:
        return {"cache_salt": str(next(self.plays) // PLAYS_A_SALT)}

    def converse(self, draw: random.Random, pause_s: float = 0) -> None:
        """On one connection. A stored response dies with its worker, so an outage excuses all later turns."""
        salt, first_era = self.salt(), self.fleet.era
        link: Record = {}
        with dial(self.port, is_narrow=pause_s > 0) as client:
            for turn in draw.choice(self.script.conversations):
                if not self.may_go_on():
                    return
                era = first_era if turn.names_last else self.fleet.era
                client.sendall(post(turn.path, turn.body | salt | (link if turn.names_last else {})))
                reply = finish(begin(client), pause_s)
                self.tally.judge(reply, turn, self.fleet.had_outage_since(era))
                if reply.ending != "whole":
                    return
                if pause_s:
                    self.tally.count("slow")
                if turn.path == RESPONSES:
                    link = {"previous_response_id": reply.response_id}

    def converse_slowly(self, draw: random.Random) -> None:
        self.converse(draw, pause_s=0.005)

    def leave(self, draw: random.Random) -> None:
        """In mid-body, at once, while queued or in a prefill, or in mid-stream; by a close or by a reset."""
        stage = draw.choice(["body", "sent", "prefill", "stream"])
        turn = draw.choice(self.script.conversations)[0]
        path, body = turn.path, turn.body | self.salt()
        if stage == "prefill":
            path, body = TEXT, {"prompt": draw.choices(range(256), k=1500), "stream": draw.random() < 0.5}
        elif stage == "stream":
            body = endless(path, str(draw.random()))
        request = post(path, body)
        with dial(self.port, request[: draw.randrange(len(request)) if stage == "body" else None]) as client:
            if stage == "prefill":
                time.sleep(draw.uniform(0, 0.15))
            for _ in range(draw.randint(1, 12) if stage == "stream" else 0):
                client.recv(1024)
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", draw.randrange(2), 0))
        self.tally.count("left")

    def err(self, draw: random.Random) -> None:
        for request, status in draw.sample(self.bad_requests, 2):
            with dial(self.port, request) as client:
                self.tally.judge_refusal(finish(begin(client)), request, status)

    def crowd(self, draw: random.Random) -> None:
        """Its sequences pre-empt each other, unless others' happen to keep them apart."""
        for _ in range(5):
            reply = ask(self.port, TEXT, self.script.crowd.body | {"cache_salt": str(draw.random())})
            self.tally.judge(reply, self.script.crowd, may_fail=False)
            if self.fleet.total("cairn_preemptions_total"):
                return

    def stop_reading(self, draw: random.Random) -> None:
        """Until its worker gives up on it, which takes megabytes: the sockets on the way hold so much."""
        for n_choices in (3, 12, 48):  # a fast machine ends a smaller reply before the worker's patience
            flood = endless(CHAT, str(draw.random())) | {"n": n_choices, "top_logprobs": 20}
            with dial(self.port, post(CHAT, flood), is_narrow=True) as client:
                response = begin(client)
                self.fleet.worker_of(response).await_end_of(response.headers["x-request-id"])
                self.judge_endless(finish(response), "lagged")
            if self.tally.counts["lagged"]:
                return

    def stop_worker(self, draw: random.Random, role: str, how: signal.Signals) -> None:
        """Under a stream, if its role has streams. It is then started again."""
        worker = self.fleet.mortal[role]
        stream = self.stream_on(worker, draw) if role != "prefill" else None
        self.fleet.past_metrics.append(worker.metrics())
        with self.fleet.outage():
            worker.stop(how)
            if stream:
                self.judge_endless(finish(stream), "orphaned")
            wait_until(lambda: not self.fleet.is_in_service(worker))
            worker.start()
            if not wait_until(lambda: self.fleet.is_in_service(worker)):
                self.tally.fault("unexplained", f"{worker.name} was not taken back")
        self.tally.count("stopped")

    def stream_on(self, worker: Process, draw: random.Random) -> HTTPResponse | None:
        """Those that land elsewhere stay open meanwhile, so that this worker becomes the least loaded."""
        with ExitStack() as others:
            for path in draw.choices(PATHS, k=16):
                with dial(self.port, post(path, endless(path, str(draw.random())))) as client:
                    response = begin(client)
                if self.fleet.worker_of(response) is worker:
                    return response
                others.enter_context(response)
        return None

    def judge_endless(self, reply: Reply, what: str) -> None:
        if reply.ending != "whole":  # it may have filled its context first
            self.tally.judge_failure(reply, what, may_fail=True)
            self.tally.count(what)
