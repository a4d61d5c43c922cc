"""Loads for a gateway: conversations of many turns, and thousands of streams that stay open."""

import asyncio
import itertools
import json
import random
import resource
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from load_clients import HOST, TIMEOUT_S, answered, peak_memory_bytes, server_process

WORDS = ["the", "a", "of", "and", "to", "in", "river", "stone", "cloud", "maple", "copper", "window"]
WORDS += ["garden", "winter", "letter", "market"]
SYSTEM_WORDS, TURN_WORDS, REPLY_TOKENS = 60, 24, 8
N_MOCKS, N_ROUNDS, OPENED_AT_ONCE = 4, 10, 200
TOKEN = b'data: {"choices":[{"delta":{"content":"word "}}]}\n\n'
DONE = b"data: [DONE]\n\n"


@dataclass
class Tokens:
    prompt: int = 0
    computed: int = 0  # those of the prompts that came from no cache
    recomputed: int = 0  # of those, the ones that the conversation's last prompt had too


def many_turns(ports: list[int], n_conversations: int, n_turns: int, n_clients: int, salt: str) -> Tokens:
    """All conversations have one system prompt. Each round takes a turn of each, in a new random order.

    Requests go to the ports in turn. Runs with different salts share no cache.
    """
    draw, next_port, lock, total = random.Random(0), itertools.cycle(ports), threading.Lock(), Tokens()

    def text(n_words: int) -> str:
        return " ".join(draw.choices(WORDS, k=n_words))

    system = {"role": "system", "content": text(SYSTEM_WORDS)}
    histories = [[system] for _ in range(n_conversations)]
    last_prompts = [0] * n_conversations

    def take_turn(index: int) -> None:
        body = {
            "messages": histories[index],
            "max_tokens": REPLY_TOKENS,
            "temperature": 0,
            "cache_salt": salt,
        }
        with answered(next(next_port), "/v1/chat/completions", body) as response:
            reply = json.load(response)
        histories[index].append(
            {"role": "assistant", "content": reply["choices"][0]["message"]["content"] or ""}
        )
        prompt, cached = (
            reply["usage"]["prompt_tokens"],
            reply["usage"]["prompt_tokens_details"]["cached_tokens"],
        )
        with lock:
            total.prompt += prompt
            total.computed += prompt - cached
            total.recomputed += max(last_prompts[index] - cached, 0)
        last_prompts[index] = prompt

    with ThreadPoolExecutor(n_clients) as clients:
        for _ in range(n_turns):
            for history in histories:
                history.append({"role": "user", "content": text(TURN_WORDS)})
            list(clients.map(take_turn, draw.sample(range(n_conversations), n_conversations)))
    return total


@dataclass
class Streams:
    n_whole: int  # that got every event
    idle_bytes: int  # the gateway's peak resident memory before the first
    open_bytes: int  # once all were open
    peak_bytes: int  # and at the end


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(data), data)


async def serve_mock(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, streams: list[asyncio.StreamWriter]
) -> None:
    """Answers health checks. A generation gets its first token, and joins `streams`."""
    try:
        while (await reader.readuntil(b"\r\n\r\n")).startswith(b"GET"):
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
    except (asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
        writer.close()
        return
    head = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n"
    writer.write(head + b"Connection: close\r\n\r\n" + chunk(TOKEN))
    streams.append(writer)


async def open_stream(port: int, number: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    reader, writer = await asyncio.open_connection(HOST, port)
    body = json.dumps({"messages": [{"role": "user", "content": f"{number} " * 200}], "stream": True})
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: {len(body)}\r\n\r\n"
    writer.write((head + body).encode())
    await reader.readuntil(TOKEN)
    return reader, writer


async def hold_streams(cairn: Path, n_streams: int, log: Path) -> Streams:
    streams: list[asyncio.StreamWriter] = []
    with ExitStack() as stack:
        command: list[object] = [cairn, "gateway", "--health-timeout", TIMEOUT_S]
        for _ in range(N_MOCKS):
            listener = socket.create_server((HOST, 0))
            mock = await asyncio.start_server(
                lambda r, w: serve_mock(r, w, streams), sock=listener, backlog=4096
            )
            stack.callback(mock.close)
            command += ["--worker", f"http://{HOST}:{listener.getsockname()[1]}"]
        port, pid = await asyncio.to_thread(stack.enter_context, server_process(command, "/ready", log))
        idle_bytes = peak_memory_bytes(pid)
        clients = []
        for first in range(0, n_streams, OPENED_AT_ONCE):
            numbers = range(first, min(first + OPENED_AT_ONCE, n_streams))
            clients += await asyncio.gather(*(open_stream(port, number) for number in numbers))
        open_bytes = peak_memory_bytes(pid)
        for _ in range(N_ROUNDS):
            for stream in streams:
                stream.write(chunk(TOKEN))
            for reader, _ in clients:
                await reader.readuntil(TOKEN)
        for stream in streams:
            stream.write(chunk(DONE) + chunk(b""))
        n_whole = sum([DONE in await reader.readuntil(b"\r\n0\r\n\r\n") for reader, _ in clients])
        for writer in [*streams, *(writer for _, writer in clients)]:
            writer.close()
        return Streams(n_whole, idle_bytes, open_bytes, peak_memory_bytes(pid))


def open_streams(cairn: Path, n_streams: int, work: Path) -> Streams:
    """Opens them all through a gateway to mock workers, sends events down each, and ends them."""
    limit, needed = resource.getrlimit(resource.RLIMIT_NOFILE)[1], 2 * n_streams + 1100
    if limit < needed:
        raise SystemExit(f"{n_streams} streams need {needed} descriptors, but `ulimit -Hn` is {limit}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    return asyncio.run(asyncio.wait_for(hold_streams(cairn, n_streams, work / "gateway.log"), TIMEOUT_S))
