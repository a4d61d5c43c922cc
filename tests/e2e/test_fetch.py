"""Pictures and files named by URL, from hosts that the tests run on loopback."""

import base64
import contextlib
import io
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from PIL import Image

from support.pdfs import Page, make_pdf
from support.server import Server

NO_PROXY = {"no_proxy": "*", "NO_PROXY": "*"}


def png():
    Image.linear_gradient("L").resize((56, 28)).save(out := io.BytesIO(), "PNG")
    return out.getvalue()


FILES = {"a.png": png(), "a.pdf": make_pdf([Page("words", (60, 40))]), "large": png() + bytes(60_000)}


class Handler(BaseHTTPRequestHandler):
    """/NAME is a file, and /to/URL a redirect. /slow/NAME waits first."""

    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.server.requests.append(self.headers)
        name, _, rest = self.path[1:].partition("?")[0].partition("/")
        with contextlib.suppress(ConnectionError):
            if name in ("to", "loop"):
                self.reply(302, Location=rest or "/loop", **{"Set-Cookie": "a=b"})
            elif name == "slow":
                self.server.closed.wait(0.4)
                self.reply(200, FILES[rest])
            elif name in ("endless", "drip"):
                self.reply(200)
                while not self.server.closed.wait(0.05 * (name == "drip")):
                    self.wfile.write(bytes(1 if name == "drip" else 4096))
            elif name == "short":
                self.reply(200, FILES["a.png"], **{"Content-Length": 50_000})
            else:
                self.reply(200 if name in FILES else 404, FILES.get(name, b"private words"))


class Host(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.name = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.name}"
        self.requests, self.n_connections, self.closed = [], 0, threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def verify_request(self, *_):
        self.n_connections += 1
        return True

    def __exit__(self, *_):
        self.closed.set()
        self.shutdown()
        self.server_close()


@pytest.fixture(scope="module")
def listed():
    with Host() as host:
        yield host


@pytest.fixture
def unlisted():
    with Host() as host:
        yield host
    assert host.n_connections == 0


@pytest.fixture(scope="module")
def server(cairn, tiny_k31, listed):
    """libcurl takes any name under `localhost` for loopback, and looks nothing up."""
    port = listed.server_port
    hosts = f"{listed.name}, 127.0.0.1,Files.localhost:{port},*.cdn.localhost:{port}"
    secrets = {"HF_TOKEN": "hf_secret", "CAIRN_API_KEY": "secret"}
    with Server(cairn, tiny_k31, "--fetch-hosts", hosts, "--fetch-size", "100K", env=NO_PROXY | secrets) as s:
        yield s


def ask(server, *urls, status=200):
    content = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    body = {"messages": [{"role": "user", "content": content}], "temperature": 0, "max_tokens": 2}
    return server.post("/v1/chat/completions", body | {"logprobs": True}, status)


def refusal(server, *urls):
    return ask(server, *urls, status=400)["error"]["message"]


def test_nothing_is_fetched_unless_hosts_are_listed(tiny_server, unlisted):
    assert "--fetch-hosts" in refusal(tiny_server, f"{unlisted.url}/a.png")


def test_a_fetched_picture_is_the_same_as_one_that_was_sent(server, listed):
    want = ask(server, f"data:image/png;base64,{base64.b64encode(FILES['a.png']).decode()}")["choices"]
    port = listed.server_port
    for url in (
        f"{listed.url}/a.png?from=me@here",
        f"HTTP://fILES.LOCALHOST:{port}/a.png",
        f"{listed.url}/to/http://a.b.cdn.localhost:{port}/to//a.png",
    ):
        assert ask(server, url)["choices"] == want
    assert {name for headers in listed.requests for name in headers} == {"Host", "User-Agent", "Accept"}


def test_a_document_is_fetched_too(server, listed):
    def count(source):
        messages = [{"role": "user", "content": [{"type": "document", "source": source}]}]
        return server.post("/v1/messages/count_tokens", {"model": "any", "messages": messages})

    data = base64.b64encode(FILES["a.pdf"]).decode()
    sent = count({"type": "base64", "media_type": "application/pdf", "data": data})
    assert count({"type": "url", "url": f"{listed.url}/a.pdf"}) == sent


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("http://{unlisted}/a.png", "not among the server's --fetch-hosts"),
        ("http://files.localhost:{other_port}/a.png", "not among"),
        ("http://myfiles.localhost:{port}/a.png", "not among"),
        ("http://files.localhost.localhost:{port}/a.png", "not among"),
        ("http://cdn.localhost:{port}/a.png", "not among"),
        ("http://mycdn.localhost:{port}/a.png", "not among"),
        ("http://{unlisted}#@{listed}/a.png", "not among"),
        ("http://{listed}@{unlisted}/a.png", "user name or password"),
        ("http://me:secret@{listed}/a.png", "user name or password"),
        ("ftp://{unlisted}/a.png", "http"),
        ("file://{file}", "http"),
    ],
)
def test_other_places_are_not_asked_even_after_a_redirect(server, listed, unlisted, tmp_path, url, cause):
    (file := tmp_path / "a.png").write_bytes(FILES["a.png"])
    ports = {"port": listed.server_port, "other_port": unlisted.server_port}
    url = url.format(listed=listed.name, unlisted=unlisted.name, file=file, **ports)
    before = listed.n_connections
    message = refusal(server, url)
    assert cause in message
    assert "secret" not in message
    assert listed.n_connections == before
    assert cause in refusal(server, f"{listed.url}/to/{url}")
    assert listed.n_connections == before + 1


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("loop", "too many redirects"),
        ("endless", "--fetch-size"),
        ("short", "lost"),
        ("absent", "answered 404"),
    ],
)
def test_a_host_that_misbehaves_is_given_up(server, listed, path, cause):
    message = refusal(server, f"{listed.url}/{path}")
    assert cause in message
    assert "private" not in message


def test_the_size_is_bounded_for_a_whole_request(server, listed):
    assert "--fetch-size" in refusal(server, f"{listed.url}/large?1", f"{listed.url}/large?2")
    ask(server, f"{listed.url}/large")


def test_the_time_is_bounded_for_a_url_and_for_a_whole_request(cairn, tiny_k31, listed):
    with Server(cairn, tiny_k31, "--fetch-hosts", listed.name, "--fetch-timeout", 1, env=NO_PROXY) as server:
        assert "--fetch-timeout" in refusal(server, f"{listed.url}/drip")
        assert "--fetch-timeout" in refusal(server, *(f"{listed.url}/slow/a.png?{i}" for i in range(3)))


@pytest.mark.parametrize("entry", ["*", "*.", "http://localhost", "localhost:0", "localhost/a", "[::1"])
def test_a_faulty_list_stops_the_server_from_starting(cairn, tiny_k31, entry):
    done = cairn("serve", tiny_k31, "--port", 0, "--fetch-hosts", f"[::1]:80,{entry}", status=2, timeout=60)
    assert f'but not "{entry}"' in done.stderr
