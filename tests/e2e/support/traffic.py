"""Requests that keep tiny-k31 busy, and clients that speak HTTP by hand."""

import http.client
import json
import random
import select
import socket

from support.server import TIMEOUT, wait_for

CHAT, TEXT, MESSAGES = "/v1/chat/completions", "/v1/completions", "/v1/messages"
ANTHROPIC = {"anthropic-version": "2023-06-01"}
HELLO = {"messages": [{"role": "user", "content": "hello"}], "max_tokens": 4}
SHORT = {"prompt": "hello", "max_tokens": 4, "ignore_eos": True}
ENDLESS = SHORT | {"max_tokens": 1_000_000}


def long_prompt(n_tokens, seed=0):
    return {"prompt": random.Random(seed).choices(range(256), k=n_tokens), "max_tokens": 1}


def padded(body, size):
    """The body as JSON of exactly this size."""
    return json.dumps(body).encode().ljust(size)


def head(path, length, *headers):
    lines = [f"POST {path} HTTP/1.1", "Host: localhost", f"Content-Length: {length}", *headers]
    return ("\r\n".join(lines) + "\r\n\r\n").encode()


def raw_post(path, body, *headers):
    data = json.dumps(body).encode()
    return head(path, len(data), *headers) + data


def dial(server, data=b"", receive_buffer=None):
    plain = socket.socket()
    if receive_buffer:
        plain.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
    plain.settimeout(TIMEOUT)
    plain.connect((server.host, server.port))
    tls = server.tls()
    client = tls.wrap_socket(plain, server_hostname=server.host) if tls else plain
    client.sendall(data)
    return client


def reply_on(client):
    reply = http.client.HTTPResponse(client)
    reply.begin()
    return reply


def read_to_end(client):
    return b"".join(iter(lambda: client.recv(1 << 16), b""))


def has_reply(client):
    return bool(select.select([client], [], [], 0)[0])


def wait_for_metric(server, name, condition):
    wait_for(lambda: condition(server.metrics().get(name, 0)), name)


def wait_until_idle(server):
    """Nothing runs or waits, and nothing is left of any request."""
    for name in ("sequences_running", "sequences_waiting", "request_memory_bytes"):
        wait_for_metric(server, f"cairn_{name}", lambda value: value == 0)


def error_of(body, dialect="openai"):
    """Checks the shape of an error, and returns its message."""
    if dialect == "anthropic":
        assert body["type"] == "error"
        assert set(body["error"]) == {"type", "message"}
    else:
        assert set(body) == {"error"}
        assert set(body["error"]) == {"message", "type", "param", "code"}
    return body["error"]["message"]
