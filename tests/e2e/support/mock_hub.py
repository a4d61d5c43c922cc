"""A Hugging Face hub on loopback that holds one model, and misbehaves when told to."""

import contextlib
import hashlib
import json
import threading
from collections import defaultdict, deque
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

NAME = "acme/tiny"
PAGE_SIZE = 5


def blob_name(name, data):
    if name.endswith(".safetensors"):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def tree_entry(name, data):
    entry = {"type": "file", "path": name, "size": len(data), "oid": blob_name(name, data)}
    if name.endswith(".safetensors"):
        entry |= {"oid": "0" * 40, "lfs": {"oid": entry["oid"], "size": len(data), "pointerSize": 130}}
    return entry


@dataclass
class Seen:
    method: str
    path: str
    start: int  # of the range that was asked
    authorization: str | None


class Handler(BaseHTTPRequestHandler):
    """One request. Each connection closes after it, so a body without a length ends there."""

    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", headers=None, length=None):
        """`length` is the Content-Length to claim: by default the true one, and False for none."""
        self.send_response(status)
        if length is not False:
            self.send_header("Content-Length", str(len(body) if length is None else length))
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def send_file(self, data, start=None, most=None, headers=None):
        """Sends `data` from `start` (by default, as asked), but breaks off after `most` bytes."""
        start = self.start if start is None else start
        span = {"Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"} if start else {}
        self.reply(206 if start else 200, data[start:][:most], span | (headers or {}), len(data) - start)

    def do_GET(self):
        self.start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").split("-")[0])
        url = urlsplit(self.path)
        self.server.seen.append(Seen(self.command, url.path, self.start, self.headers.get("Authorization")))
        with contextlib.suppress(OSError):  # the client may hang up
            if not self.server.intercept(self):
                self.route(url)

    do_HEAD = do_GET

    def route(self, url):
        api, resolve = f"/api/models/{NAME}", f"/{NAME}/resolve/"
        if url.path.startswith(resolve):
            kind, (revision, name) = "resolve", url.path.removeprefix(resolve).split("/", 1)
        elif url.path == api:
            kind, revision = "revision", "main"
        elif url.path.startswith(api + "/"):
            kind, revision = url.path.removeprefix(api + "/").split("/")
        else:
            return self.reply(401, headers={"X-Error-Code": "RepoNotFound"})
        commit = self.server.refs.get(unquote(revision), revision)
        if commit not in self.server.commits:
            return self.reply(404, headers={"X-Error-Code": "RevisionNotFound"})
        if kind == "resolve":
            return self.resolve(commit, unquote(name))
        if kind == "tree":
            return self.tree(commit, url)
        siblings = [{"rfilename": name} for name in self.server.commits[commit]]
        return self.reply(200, json.dumps({"id": NAME, "sha": commit, "siblings": siblings}).encode())

    def tree(self, commit, url):
        entries = [self.server.describe(*file) for file in self.server.commits[commit].items()]
        start = int(parse_qs(url.query).get("cursor", [0])[0])
        end = start + PAGE_SIZE
        link = {"Link": f'<{self.server.url}{url.path}?cursor={end}>; rel="next"'}
        self.reply(200, json.dumps(entries[start:end]).encode(), link if end < len(entries) else {})

    def resolve(self, commit, name):
        data = self.server.commits[commit].get(name)
        if data is None:
            return self.reply(404, headers={"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        if self.command == "GET" and self.server.faults[name]:
            return self.server.faults[name].popleft()(self, data)
        return self.send_file(data, headers={"ETag": f'"{blob_name(name, data)}"', "X-Repo-Commit": commit})


class MockHub(ThreadingHTTPServer):
    """Tests may set:

    faults[FILE]   functions of (handler, data), each of which answers one download of that file
    intercept      a function of (handler) that sees every request, and returns True if it answered
    describe       what the list of files says about (name, data)
    """

    request_queue_size = 64

    def __init__(self, files, tls=None, port=0):
        super().__init__(("127.0.0.1", port), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.commits, self.refs, self.seen = {}, {}, []
        self.faults = defaultdict(deque)
        self.intercept = lambda handler: False
        self.describe = tree_entry
        self.closing = threading.Event()
        self.publish(files)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def publish(self, files, ref="main"):
        commit = hashlib.sha1(b"%d" % len(self.commits)).hexdigest()
        self.commits[commit] = files
        self.refs[ref] = commit
        return commit

    def refuse(self, when, status, headers=None):
        """Answers with `status` each request whose path satisfies `when`."""

        def intercept(handler):
            if refused := when(handler.path):
                handler.reply(status, b"<html>No.</html>", headers)
            return refused

        self.intercept = intercept

    def downloads(self, name=""):
        """The GET requests for one file, or for all."""
        return [s for s in self.seen if s.method == "GET" and "/resolve/" in s.path and s.path.endswith(name)]
