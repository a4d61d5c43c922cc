"""Starts `cairn gateway` on loopback, and stands up workers for it: mocks, and fronts for real ones."""

import contextlib
import http.client
import json
import select
import signal
import socket
import ssl
import struct
import threading
import time
import uuid
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from support.server import TIMEOUT, Server, wait_for

ADMIN_TOKEN = "token-of-the-admin"
FIGURES = "X-Cairn-Figures"
UNSET = ("CAIRN_WORKER_KEY", "CAIRN_HANDOVER_KEY")


def write_config(path, config):
    """Atomically, since a gateway may be watching."""
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps({"format": 1} | config))
    draft.replace(path)
    return path


class Gateway(Server):
    """A Server whose admin token is ADMIN_TOKEN. `workers` are URLs, or have a `url`.

    Entering waits until each worker has had a health check, whatever came of it.
    """

    def __init__(self, cairn, *flags, workers=(), env=None, wait=True, wrapper=()):
        listed = [word for worker in workers for word in ("--worker", getattr(worker, "url", worker))]
        env = dict.fromkeys(UNSET) | {"CAIRN_ADMIN_TOKEN": ADMIN_TOKEN} | (env or {})
        self.prepare([*wrapper, cairn.path, "gateway", "--port", 0, *listed], flags, env, wait)

    def check_ready(self):
        self.get("/health")

    def kill(self):
        """As a crash would."""
        self.process.kill()
        self.status = -signal.SIGKILL

    def admin(self, method, path, body=None, status=200):
        """Calls /admin/PATH."""
        headers = {"Authorization": f"Bearer {ADMIN_TOKEN}"}
        return self.request(method, f"/admin/{path}", body, status, headers).value

    def report(self):
        """The status JSON. `status` is the exit status, as for any Server."""
        return self.admin("GET", "status")

    def replicas(self):
        """{url: its entry in the status}"""
        return {replica["url"]: replica for replica in self.report()["replicas"]}

    def wait_for_state(self, worker, state):
        """With a state of None, until it has left the fleet."""
        url = getattr(worker, "url", worker)
        wait_for(lambda: self.replicas().get(url, {}).get("state") == state, f"{url} to be {state}")

    def wait_until_idle(self):
        wait_for(lambda: not any(any(r["load"].values()) for r in self.replicas().values()), "no load")


@dataclass
class Seen:
    """A request that a worker got."""

    method: str
    path: str
    headers: http.client.HTTPMessage
    body: bytes


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def answer(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.owner.answer(self)

    do_GET = do_POST = do_DELETE = do_HEAD = answer

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def reply(self, status, value, headers=None):
        body = json.dumps(value).encode()
        self.begin(
            status, {"Content-Type": "application/json", "Content-Length": len(body)} | (headers or {})
        )
        if self.command != "HEAD":
            self.wfile.write(body)

    def refuse(self, status):
        self.reply(status, {"error": {"message": f"status {status} on purpose", "type": "server_error"}})

    def begin_stream(self):
        self.begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})

    def chunk(self, data):
        """An empty one ends the reply."""
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.connection.close()
        self.close_connection = True

    def has_left(self, within=0.0):
        watch = select.poll()
        watch.register(self.connection, select.POLLRDHUP)
        return bool(watch.poll(1000 * within))


class Listener(ThreadingHTTPServer):
    request_queue_size = 1024

    def process_request(self, request, address):
        self.sockets.add(request)
        super().process_request(request, address)

    def shutdown_request(self, request):
        self.sockets.discard(request)
        with contextlib.suppress(OSError):
            request.close()

    def handle_error(self, *_):
        """Peers hang up all the time."""


class Worker:
    """A context manager that serves `answer` on loopback. `tls` is a PEM certificate with its key."""

    def __init__(self, host="127.0.0.1", port=0, tls=None):
        self.host, self.port, self.tls = host, port, tls
        self.listener = None

    def start(self):
        """After `stop`, on the same port."""
        self.listener = Listener((self.host, self.port), Handler)
        self.listener.owner, self.listener.sockets = self, set()
        if self.tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self.tls)
            self.listener.socket = context.wrap_socket(self.listener.socket, server_side=True)
        self.port = self.listener.server_address[1]
        self.url = f"{'https' if self.tls else 'http'}://{self.host}:{self.port}"
        threading.Thread(target=self.listener.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def stop(self):
        """As if it had died."""
        if listener := self.listener:
            self.listener = None
            listener.shutdown()
            listener.server_close()
            for connection in list(listener.sockets):
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()


def event(data, name=None):
    head = f"event: {name}\n" if name else ""
    return f"{head}data: {data if isinstance(data, str) else json.dumps(data)}\n\n".encode()


def named(kind, **fields):
    return event({"type": kind} | fields, kind)


def mock_reply(path, words):
    """In the path's protocol: a stream's opening, its tokens and its closing; and the whole reply."""
    text = "".join(words)
    if path.startswith("/v1/messages"):
        usage = {"input_tokens": 1, "output_tokens": len(words)}
        whole = {"id": "msg_1", "type": "message", "role": "assistant", "content": [], "usage": usage}
        opening = named("message_start", message=whole)
        opening += named("content_block_start", index=0, content_block={"type": "text", "text": ""})
        tokens = [
            named("content_block_delta", index=0, delta={"type": "text_delta", "text": w}) for w in words
        ]
        return opening, tokens, named("message_stop"), whole | {"content": [{"type": "text", "text": text}]}
    if path.startswith("/v1/responses"):
        whole = {"id": f"resp_{uuid.uuid4().hex[:24]}", "object": "response", "output": []}
        tokens = [
            named("response.output_text.delta", sequence_number=i, delta=w) for i, w in enumerate(words, 1)
        ]
        closing = named("response.completed", sequence_number=len(words) + 1, response=whole)
        return named("response.created", sequence_number=0, response=whole), tokens, closing, whole

    def chunk(word, reason=None):
        return event(
            {"choices": [{"index": 0, "text": word, "delta": {"content": word}, "finish_reason": reason}]}
        )

    choice = {
        "index": 0,
        "text": text,
        "message": {"role": "assistant", "content": text},
        "finish_reason": "stop",
    }
    return chunk(""), [chunk(w) for w in words], chunk("", "stop") + event("[DONE]"), {"choices": [choice]}


class MockWorker(Worker):
    """Answers every protocol with its name, `n_tokens` times. Change any attribute at any time.

    report         a dict makes it speak as cairn does: it gives this to health checks, such as
                   {"role": "decode", "version": "v2", "max_running": 4, "waiting": 9, "memory_bytes": 1},
                   and the figures of each request
    ready          the status of /ready and /health
    status         unless 200, that of every request to the API
    first_token_s  and token_s: delays
    gate           while this event is clear, replies wait after their first token
    script         if set, takes the Handler of each request to the API, and answers in the mock's stead
    seen           the requests to the API; n_open and n_cancelled count them
    """

    def __init__(self, name="mock", n_tokens=3, report=None, first_token_s=0.0, token_s=0.0, **where):
        super().__init__(**where)
        self.name, self.n_tokens, self.report = name, n_tokens, report
        self.first_token_s, self.token_s = first_token_s, token_s
        self.ready = self.status = 200
        self.gate = threading.Event()
        self.gate.set()
        self.script = None
        self.seen, self.n_open, self.n_cancelled = [], 0, 0
        self.lock = threading.Lock()

    def answer(self, h):
        if h.path in ("/ready", "/health"):
            report = {} if self.report is None else {"report": {"format": 1} | self.report}
            return h.reply(self.ready, {"status": "ready"} | report)
        with self.lock:
            self.seen.append(Seen(h.command, h.path, h.headers, h.body))
            self.n_open += 1
        try:
            if self.script:
                self.script(h)
            elif self.status != 200:
                h.refuse(self.status)
            else:
                self.generate(h)
        except OSError:
            with self.lock:
                self.n_cancelled += 1
            raise
        finally:
            with self.lock:
                self.n_open -= 1

    def pause(self, h, seconds):
        if h.has_left(seconds):
            raise ConnectionAbortedError

    def generate(self, h):
        is_stream = json.loads(h.body or "{}").get("stream")
        opening, tokens, closing, whole = mock_reply(h.path, [f"{self.name} "] * self.n_tokens)
        send = h.chunk if is_stream else lambda _: None
        started = time.monotonic()
        if is_stream:
            h.begin_stream()
        send(opening)
        self.pause(h, self.first_token_s)
        first = time.monotonic()
        for i, token in enumerate(tokens):
            send(token)
            while i == 0 and not self.gate.wait(0.02):
                self.pause(h, 0)
            self.pause(h, self.token_s)
        figures = (
            f"1 status=200 prompt={len(h.body) // 4} cached=0 generated={len(tokens)} "
            f"first_token={first - started:.6f} generation={time.monotonic() - first:.6f}"
        )
        tells = self.report is not None and FIGURES in h.headers
        if is_stream:
            send((f": cairn-figures {figures}\n\n".encode() if tells else b"") + closing)
            send(b"")
        else:
            h.reply(200, whole, {FIGURES: figures} if tells else {})


class Front(Worker):
    """Stands before a real worker, and makes it worse. Change any attribute at any time.

    delay_s     before each request to the API is passed on, which lengthens the time to the first token
    piece_s     after each piece of a stream
    fail_every  every so many requests to the API get `fail_status`
    edit        a function that changes the worker's report, a dict, in place
    """

    def __init__(self, worker, delay_s=0.0, piece_s=0.0, fail_every=0, fail_status=500, edit=None, **where):
        super().__init__(**where)
        self.target = urlsplit(getattr(worker, "url", worker))
        self.delay_s, self.piece_s, self.edit = delay_s, piece_s, edit
        self.fail_every, self.fail_status, self.n_requests = fail_every, fail_status, 0

    def answer(self, h):
        if h.path.startswith("/v1/"):
            self.n_requests += 1
            if self.fail_every and self.n_requests % self.fail_every == 0:
                return h.refuse(self.fail_status)
            time.sleep(self.delay_s)
        connection = http.client.HTTPConnection(self.target.hostname, self.target.port, timeout=TIMEOUT)
        with contextlib.closing(connection):
            connection.request(h.command, h.path, h.body or None, dict(h.headers))
            reply = connection.getresponse()
            if h.path == "/ready":
                value = json.loads(reply.read())
                if self.edit and "report" in value:
                    self.edit(value["report"])
                return h.reply(reply.status, value)
            h.begin(reply.status, dict(reply.headers))
            if not reply.chunked:
                return h.wfile.write(reply.read())
            while piece := reply.read1():
                h.chunk(piece)
                time.sleep(self.piece_s)
            h.chunk(b"")
        return None


def chat(text, **fields):
    return {"messages": [{"role": "user", "content": text}]} | fields


def worker_of(reply):
    """The name of the mock that gave a whole reply to Chat Completions."""
    return reply["choices"][0]["text"].split()[0]
