"""Starts `cairn serve` on loopback, and talks to it."""

import http.client
import json
import os
import re
import signal
import ssl
import subprocess
import tempfile
import time
from urllib.parse import urlsplit

from load_clients import parse_metrics
from support.device import DEVICE_ENV, DEVICE_FLAGS, parse_float

TIMEOUT = 300


def wait_for(condition, what="the condition"):
    """Polls until the condition gives something true, and returns that."""
    deadline = time.monotonic() + TIMEOUT
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return value


def read_events(reply):
    """Yields the (name or None, data) of each event of a stream, as it comes."""
    name, data = None, []
    while line := reply.readline():
        field, _, value = line.decode().rstrip("\r\n").partition(": ")
        if field == "event":
            name = value
        elif field == "data":
            data.append(value)
        elif not line.strip() and data:
            yield name, "\n".join(data)
            name, data = None, []
    assert not data, "the stream ended inside an event"


class Server:
    """A context manager. Leaving it sends SIGTERM, and the server must then exit with `status`, at first 0.

    `env` changes the environment; a value of None removes a variable. With `wait=False`, entering waits for
    the port but not for the model. Requests carry the key that the server was given.
    """

    def __init__(self, cairn, model, *flags, env=None, wait=True, wrapper=()):
        self.prepare([*wrapper, cairn.path, "serve", model, "--port", 0, *DEVICE_FLAGS], flags, env, wait)

    def prepare(self, command, flags, env, wait):
        self.flags = [str(flag) for flag in flags]
        self.command = [*map(str, command), *self.flags]
        variables = os.environ | {"CAIRN_API_KEY": None} | DEVICE_ENV | (env or {})
        self.env = {name: str(value) for name, value in variables.items() if value is not None}
        self.key = self.flag("--api-key") or self.env.get("CAIRN_API_KEY")
        self.waits = wait
        self.status = 0

    def flag(self, name):
        return self.flags[self.flags.index(name) + 1] if name in self.flags else None

    def __enter__(self):
        self.errors = tempfile.TemporaryFile("a+b")
        self.process = subprocess.Popen(
            self.command, env=self.env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=self.errors
        )
        try:
            self.url = self.wait_for_log(r"listening on (\S+)\n")[1]
            self.host, self.port = urlsplit(self.url).hostname, urlsplit(self.url).port
            if self.waits:
                self.announcement = self.process.stdout.readline().decode()
                assert self.announcement, f"the server did not start:\n{self.log()}"
                self.check_ready()
        except BaseException:
            self.process.kill()
            self.process.wait()
            raise
        return self

    def check_ready(self):
        self.get("/ready")

    def __exit__(self, failure, *_):
        try:
            self.process.send_signal(signal.SIGKILL if failure else signal.SIGTERM)
            status = self.process.wait(TIMEOUT)
            if failure:
                print(self.log()[-4000:])
            assert failure or status == self.status, f"the server exited with {status}:\n{self.log()[-4000:]}"
        finally:
            self.process.kill()
            self.process.stdout.close()
            self.final_log = self.log()
            self.errors.close()

    def log(self):
        """Standard error so far."""
        if self.errors.closed:
            return self.final_log
        descriptor = self.errors.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    def wait_for_log(self, pattern):
        def found():
            alive = self.process.poll() is None
            match = re.search(pattern, self.log())
            assert match or alive, f"the server exited with {self.process.returncode}:\n{self.log()}"
            return match

        return wait_for(found, f"{pattern!r} in the log")

    def tls(self):
        certificate = self.flag("--tls-cert")
        return certificate and ssl.create_default_context(cafile=certificate)

    def client_options(self, package):
        # A bare context trusts nobody. The default one would read every authority's certificate each time.
        trust = self.tls() or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        transport = package.DefaultHttpxClient(trust_env=False, verify=trust)
        return {"api_key": self.key or "none", "max_retries": 0, "timeout": TIMEOUT, "http_client": transport}

    def openai(self, **options):
        import openai

        return openai.OpenAI(base_url=f"{self.url}/v1", **self.client_options(openai) | options)

    def anthropic(self, **options):
        import anthropic

        return anthropic.Anthropic(base_url=self.url, **self.client_options(anthropic) | options)

    def connect(self):
        if tls := self.tls():
            return http.client.HTTPSConnection(self.host, self.port, timeout=TIMEOUT, context=tls)
        return http.client.HTTPConnection(self.host, self.port, timeout=TIMEOUT)

    def send(self, method, path, body=None, headers=None):
        """Returns the connection, before any reply. A header whose value is None is left out."""
        usual = {"Content-Type": "application/json", "Authorization": self.key and f"Bearer {self.key}"}
        headers = {name: value for name, value in (usual | (headers or {})).items() if value is not None}
        connection = self.connect()
        connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers)
        return connection

    def request(self, method, path, body=None, status=200, headers=None):
        """Returns the reply, with `text`, and `value`: its JSON, or else its text. Any status may be None."""
        connection = self.send(method, path, body, headers)
        reply = connection.getresponse()
        reply.text = reply.read().decode()
        connection.close()
        assert status in (None, reply.status), (
            f"{path} gave {reply.status}, not {status}: {reply.text[:2000]}"
        )
        is_json = reply.text and reply.headers.get_content_type() == "application/json"
        reply.value = json.loads(reply.text, parse_float=parse_float) if is_json else reply.text
        return reply

    def post(self, path, body, status=200, headers=None):
        return self.request("POST", path, body, status, headers).value

    def get(self, path, status=200, headers=None):
        return self.request("GET", path, None, status, headers).value

    def stream(self, path, body, headers=None):
        """Yields events as they come. Closing the generator hangs up."""
        connection = self.send("POST", path, body, headers)
        try:
            with connection.getresponse() as reply:
                assert reply.status == 200, f"{path} gave {reply.status}: {reply.read()[:2000]}"
                assert reply.headers.get_content_type() == "text/event-stream"
                yield from read_events(reply)
        finally:
            connection.close()

    def events(self, path, body, headers=None):
        return list(self.stream(path, body, headers))

    def metrics(self):
        return parse_metrics(self.get("/metrics"))
