"""The routes of the server and the gateway, and the fields that their requests and the config may have."""

import contextlib
import json
import re
import socket

from compat import examples
from compat.facts import documented, literals
from compat.inputs import Inquiry
from support.gateway import ADMIN_TOKEN, Gateway, MockWorker
from support.server import TIMEOUT, Server

KEY = "the-key"
METHODS = ("GET", "POST", "DELETE")
REQUEST_SOURCES = ("protocol/**/*.c", "request/**/*.c", "text/*.c", "text/chat/*.c", "engine/sampler.c")

# A sound request then ends at the check of its length, and costs no arithmetic.
NO_CONTEXT = ("--max-context", 8)


def read_chunks(replies):
    body = b""
    while size := int(replies.readline(), 16):
        body += replies.read(size + 2)[:size]
    replies.readline()
    return body


def poster(stack, server, path, is_taken, key=KEY):
    """It speaks HTTP by hand, since http.client would take longer than the server does."""
    connection = stack.enter_context(socket.create_connection((server.host, server.port), TIMEOUT))
    replies = stack.enter_context(connection.makefile("rb"))
    head = f"POST {path} HTTP/1.1\r\nHost: {server.host}\r\nAuthorization: Bearer {key}\r\n"

    def refusal(body):
        text = json.dumps(body)
        connection.sendall(f"{head}Content-Length: {len(text)}\r\n\r\n{text}".encode())
        status, length = int(replies.readline().split()[1]), None
        while line := replies.readline().strip():
            if line.lower().startswith(b"content-length:"):
                length = int(line.partition(b":")[2])
        text = (read_chunks(replies) if length is None else replies.read(length)).decode()
        assert status < 500, text
        return None if status == 200 or is_taken(status, text) else json.loads(text)["error"]["message"]

    return refusal


def is_too_long(_, text):
    return "context_length_exceeded" in text or "prompt is too long" in text


def requests(site):
    names = literals(*REQUEST_SOURCES)
    routes = {
        "/v1/chat/completions": examples.chat_completions(),
        "/v1/completions": examples.completions(),
        "/v1/responses": examples.responses(),
        "/v1/messages": examples.messages(),
        "/tokenize": examples.tokenizations(),
        "/detokenize": [{"tokens": [1]}],
    }
    flags = ("--threads", 1, "--api-key", KEY, *NO_CONTEXT)
    with Server(site.cairn, site.model, *flags) as server, contextlib.ExitStack() as stack:
        for path, bodies in routes.items():
            inquiry = Inquiry(path, poster(stack, server, path, is_too_long), names, *site.pair("requests"))
            for body in bodies:
                inquiry.explore(body)


def gateway_inputs(site):
    names = literals("gateway/**/*.c") & documented("docs/gateway.md", "docs/rollouts.md", "docs/scaling.md")
    config = site.folder / "gateway.json"
    config.write_text("{}")
    with (
        MockWorker() as worker,
        Gateway(site.cairn, "--config", config) as g,
        contextlib.ExitStack() as stack,
    ):
        worker.ready = 503  # so no rollout can begin

        def admin(route):
            return poster(stack, g, f"/admin/{route}", lambda status, _: status in (404, 409), ADMIN_TOKEN)

        def config_refusal(body):
            config.write_text(json.dumps(body))
            return reload({})

        for route, body in {
            "rollout/start": {"version": "v2", "workers": [worker.url], "steps": [50]},
            "rollout/promote": {},
            "rollout/abort": {},
            "workers": {"url": worker.url},
            **{f"workers/{action}": {"url": worker.url} for action in ("drain", "resume", "remove")},
        }.items():
            Inquiry(f"/admin/{route}", admin(route), names, *site.pair("admin-requests")).explore(body)
        reload = admin("reload")
        inquiry = Inquiry("config", config_refusal, names, *site.pair("gateway-config"))
        for body in examples.gateway_configs(worker.url):
            inquiry.explore(body)


def routes(site):
    facts, recorded = site.pair("routes")
    guesses = literals("**/*.[ch]") | documented("docs/*.md") | {subject.split()[-1] for subject in recorded}
    paths = sorted(path for path in guesses if re.fullmatch(r"/[a-z0-9_/]*", path) and "/web/" not in path)

    def needs(server, method, path):
        for need, key in {"no key": None, "the key": KEY}.items():
            if (
                server.request(method, path, None, None, {"Authorization": key and f"Bearer {key}"}).status
                != 401
            ):
                return need
        return "the admin token"

    with Server(site.cairn, site.model, "--threads", 1, "--api-key", KEY, "--role", "prefill") as server:
        for path in paths:
            if path.startswith("/handover/"):  # its samples hold it to more
                continue
            for method in filter(
                None, server.request("PUT", path, None, None).headers.get("Allow", "").split(", ")
            ):
                is_open = server.request(method, path, None, None, {"Authorization": None}).status != 401
                facts.add(f"server {method} {path}", "no key" if is_open else "the key")
    with MockWorker() as worker, Gateway(site.cairn, "--api-key", KEY, workers=[worker]) as gateway:
        for path in paths:
            key = {"Authorization": f"Bearer {ADMIN_TOKEN if path.startswith('/admin/') else KEY}"}
            for method in METHODS:
                reply = gateway.request(method, path, None, None, key)
                is_passed_on = "X-Cairn-Replica" in reply.headers
                if f"server {method} {path}" in facts if is_passed_on else reply.status not in (404, 405):
                    facts.add(f"gateway {method} {path}", needs(gateway, method, path))
