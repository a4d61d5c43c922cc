"""Pairs of servers; their wire format, written from docs/handover.md; and a proxy that spoils it."""

import contextlib
import hashlib
import hmac
import os
import random
import select
import socket
import socketserver
import struct
import threading
from collections import namedtuple

from support.completions import body_for
from support.server import Server
from support.traffic import TEXT, wait_for_metric

ROUTE = "/handover/v1"
ALIVE, START, PARCEL, FAILURE = range(1, 5)
EXACT = ("--precision", "exact", "--threads", 1)
PATIENT = ("--handover-timeout", 1000)
NO_SECRET = {"CAIRN_HANDOVER_KEY": None}


def prefiller(cairn, model, *flags, env=None):
    return Server(cairn, model, "--role", "prefill", *EXACT, *PATIENT, *flags, env=NO_SECRET | (env or {}))


def decoder(cairn, model, peers, *flags, env=None):
    role = ["--role", "decode", "--prefill", ",".join(peer.url for peer in peers)]
    return Server(cairn, model, *role, *EXACT, *PATIENT, *flags, env=NO_SECRET | (env or {}))


def via(peer):
    return {"X-Cairn-Prefill": peer.url} if peer else {}


def fresh_salt():
    return str(random.SystemRandom().random())


Answer = namedtuple("Answer", "ids logprobs")


def answer_of(reply):
    choice = reply["choices"][0]
    return Answer(choice["token_ids"], choice["logprobs"])


def answer(server, ids, peer=None, max_tokens=4, **fields):
    """Under a salt of its own, unless one is given."""
    body = body_for(ids, max_tokens, **{"cache_salt": fresh_salt()} | fields)
    return answer_of(server.post(TEXT, body, headers=via(peer)))


class Counters:
    """How far a server's counters have grown since this was made."""

    def __init__(self, server):
        self.server, self.before = server, server.metrics()

    def __getitem__(self, name):
        name = f"cairn_{name}_total"
        return self.server.metrics()[name] - self.before[name]

    def outcomes(self):
        """Those that have happened."""
        now, start = self.server.metrics(), 'cairn_handovers_total{outcome="'
        grown = {name: now[name] - self.before[name] for name in now if name.startswith(start)}
        return {name[len(start) : -2]: count for name, count in grown.items() if count}


def wait_until_up(server, peer, is_up=True):
    wait_for_metric(server, f'cairn_prefill_server_up{{url="{peer.url}"}}', lambda up: up == is_up)


def wait_until_free(*servers):
    """No sequence, page, state, parcel or request is held."""
    names = ["sequences_running", "sequences_waiting", "request_memory_bytes", "handover_memory_bytes"]
    names += ['cache_tokens{state="held"}', 'state_slots{state="held"}']
    for server in servers:
        assert {f"cairn_{name}" for name in names} <= server.metrics().keys()
        for name in names:
            wait_for_metric(server, f"cairn_{name}", lambda value: value == 0)


Frame = namedtuple("Frame", "kind n_tokens value payload whole")


def read_frame(read):
    """None at the end."""
    head = read(16)
    if len(head) < 16:
        return None
    kind, n_tokens, value, length = struct.unpack("<HHIQ", head)
    rest = read(length + 16)
    return Frame(kind, n_tokens, value, rest[:length], head + rest) if len(rest) == length + 16 else None


def order_of(ids, first_position=0, ends=(), salt=b"", pictures=()):
    head = struct.pack("<5I", first_position, len(ids), len(ends), len(salt), len(pictures))
    return head + struct.pack(f"<{len(ids) + len(ends)}I", *ids, *ends) + salt + b"".join(pictures)


class Caller:
    """Speaks to a prefill server as a decode server does."""

    def __init__(self, server, secret=b"", timeout_ms=100_000):
        self.server, self.secret = server, secret
        self.receiver = os.urandom(8) + struct.pack("<Q", timeout_ms)

    def mac(self, purpose, text):
        return hmac.digest(self.secret, f"cairn handover v1 {purpose}\n".encode() + text, "sha256")

    def prove(self, method, identity=bytes(48), challenge=bytes(24), digest=bytes(32)):
        self.proof = os.urandom(16) + self.receiver + identity + challenge + digest
        return {"Authorization": f"Cairn-Handover {(self.proof + self.mac(method, self.proof)).hex()}"}

    def greet(self):
        """Returns the identity and the challenge."""
        with contextlib.closing(self.server.send("GET", ROUTE, None, self.prove("GET"))) as connection:
            greeting = connection.getresponse().read()
        assert greeting[72:] == self.mac("greeting", self.proof + greeting[:72])
        return greeting[:48], greeting[48:72]

    def headers_for(self, order):
        return self.prove("POST", *self.greet(), hashlib.sha256(order).digest())

    def frames(self, order):
        """Yields them as they come. Closing the generator hangs up."""
        connection = self.server.send("POST", ROUTE, order, self.headers_for(order))
        with contextlib.closing(connection), connection.getresponse() as reply:
            assert reply.status == 200
            while frame := read_frame(reply.read):
                yield frame

    def refusal(self, order):
        (frame,) = [frame for frame in self.frames(order) if frame.kind != ALIVE]
        assert frame.kind == FAILURE
        return frame.value, frame.payload.decode()


STAGES = ["greeting", "order", "start", "first page", "middle", "state"]


class Hangup(Exception):
    pass


class Unchunked:
    def __init__(self, file):
        self.file, self.left = file, b""

    def read(self, length):
        pieces, have = [self.left], len(self.left)
        while have < length and (size := int(self.file.readline() or "0", 16)):
            pieces.append(self.file.read(size + 2)[:-2])
            have += size
        data = b"".join(pieces)
        self.left = data[length:]
        return data[:length]


def read_message(file):
    """Returns the head, and the body if its length is given."""
    head, length = b"", 0
    while (line := file.readline()) != b"\r\n":
        if not line:
            raise Hangup
        head += line
        if line.lower().startswith(b"content-length:"):
            length = int(line.split(b":")[1])
    return head + line, file.read(length)


class Passage(socketserver.StreamRequestHandler):
    def handle(self):
        upstream = self.server.upstream
        with (
            contextlib.suppress(Hangup, OSError),
            socket.create_connection((upstream.host, upstream.port)) as self.far,
            self.far.makefile("rb") as self.far_file,
        ):
            while True:
                self.exchange()

    def exchange(self):
        head, body = read_message(self.rfile)
        if is_order := head.startswith(b"POST"):
            self.server.orders.append(body)
            self.forward("order", head + body, self.far.sendall, len(head) + len(body) - 9)
        else:
            self.far.sendall(head)
        head, body = read_message(self.far_file)
        self.wfile.write(head)
        if b" 200 " not in head.splitlines()[0]:
            self.wfile.write(body)
        elif is_order:
            self.forward_frames(*struct.unpack_from("<2I", self.server.orders[-1]))
        else:
            self.forward("greeting", body, self.wfile.write)

    def forward_frames(self, first_position, n_ids):
        def send(data):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

        stream = Unchunked(self.far_file)
        while frame := read_frame(stream.read):
            stage = {START: "start"}.get(frame.kind)
            if frame.kind == PARCEL:
                stage = {first_position: "first page", first_position + 128: "middle"}.get(frame.value)
                stage = "state" if frame.value + frame.n_tokens == n_ids - 1 else stage
            self.forward(stage, frame.whole, send)
        self.wfile.write(b"0\r\n\r\n")
        raise Hangup

    def forward(self, stage, data, send, at=None):
        proxy, at = self.server, at or len(data) // 2
        if not stage or proxy.plan[0] != stage:
            proxy.recorded[stage] = data
            send(data)
            return
        fault, proxy.plan = proxy.plan[1], (None, None)
        if fault in ("flip", "flip first"):
            at *= fault == "flip"
            send(data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :])
        elif fault == "replay":
            send(proxy.recorded[stage])
        elif fault == "repeat":
            send(data + data)
        elif fault != "skip":
            send(data[:at])
        proxy.has_struck.set()
        while fault == "stall" and not proxy.is_released.is_set():
            poller = select.poll()
            poller.register(self.connection, select.POLLRDHUP)
            if poller.poll(10):
                raise Hangup
        if fault == "stall":
            send(data[at:])
        if fault == "cut":
            raise Hangup


class Proxy(socketserver.ThreadingTCPServer):
    """A context manager. It passes all on unchanged, but for the one fault that it was last told of."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), Passage)
        self.upstream, self.url = upstream, f"http://127.0.0.1:{self.server_address[1]}"
        self.recorded, self.orders = {}, []
        self.spoil(None, None)

    def spoil(self, stage, fault):
        """A replay sends what last passed at that stage. A stall lasts until `is_released` is set."""
        self.has_struck, self.is_released = threading.Event(), threading.Event()
        self.plan = stage, fault

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
