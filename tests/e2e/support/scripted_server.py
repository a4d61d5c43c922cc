"""Stands between the browser and a real server, and answers chat requests from a script.

The page and its headers are the real server's; only what the model says is made up.
"""

import contextlib
import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DONE = b"data: [DONE]\n\n"


def event(value):
    return f"data: {json.dumps(value, ensure_ascii=False)}\n\n".encode()


def delta(**fields):
    return event({"choices": [{"index": 0, "delta": fields, "finish_reason": None}]})


def finish(reason="stop"):
    usage = {"prompt_tokens": 1200, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 1024}}
    last = event({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]})
    return last + event({"choices": [], "usage": usage}) + DONE


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def start(self, status, headers):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        reply = self.server.real.request("GET", self.path, status=None)
        text = self.server.metrics() if self.path == "/metrics" and self.server.metrics else reply.text
        del reply.headers["Content-Length"], reply.headers["Transfer-Encoding"], reply.headers["Connection"]
        with contextlib.suppress(ConnectionError):
            self.start(reply.status, reply.headers)
            self.wfile.write(text.encode())

    def do_POST(self):
        self.server.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        status, parts = self.server.script.get(timeout=60)
        if status is None:
            return
        with contextlib.suppress(ConnectionError):
            self.start(status, {"Content-Type": "text/event-stream" if status == 200 else "application/json"})
            for part in parts:
                if isinstance(part, threading.Event):
                    part.wait(60)
                else:
                    self.wfile.write(part)


class ScriptedServer(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, real):
        super().__init__(("127.0.0.1", 0), Handler)
        self.real, self.url = real, f"http://127.0.0.1:{self.server_port}"
        self.script, self.requests = queue.Queue(), []
        self.metrics = None  # a function that gives the text of /metrics
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, *parts, status=200):
        """Queues a response: bytes to send, and threading.Events to wait for. Status None hangs up."""
        self.script.put((status, parts))

    def say(self, text):
        self.answer(delta(content=text), finish())
