"""What is stored about a model: its cached prompts, its download, and recordings of its answers."""

import contextlib
import json
import shutil

import pytest

from compat.examples import PNG_URL
from compat.samples import LATER, Format, edit_json, newest, read_json, write_json
from support.ascend import standin_env
from support.completions import complete, random_ids
from support.mock_hub import NAME, MockHub, blob_name
from support.server import Server
from support.traffic import CHAT

EXACT = ("--precision", "exact")


def serve(self, *flags, env=None):
    usual = ("--threads", 1, "--device", "cpu", "--precision", "fast")
    return Server(self.cairn, self.model, *usual, *flags, env={"CAIRN_CPU": None} | (env or {}))


class DiskCache(Format):
    """Files for two ways of serving. For the others, only the names under which they must look."""

    name = "disk-cache"
    ids = random_ids(71, "a sample")  # a page and a part of one

    # The tolerance is for the one token that is computed, on any kernel path.
    WHOLE = (("exact", EXACT, 1e-3), ("fast", (), 0.05))
    NAMED = ("--quantize q8", "--quantize q4", "--cache-type bf16", "--cache-type int8", "--device ascend")

    def answer(self, folder, flags):
        with serve(self, "--cache-dir", folder, "--text-only", *flags) as server:
            result = complete(server, self.ids, 1, logprobs=20)
            return result.cached, result.logprobs["top_logprobs"][0]

    def page_names(self, folder):
        def pages(kind):
            return sorted({path.stem for path in (folder / kind / "prefixes").glob("*-64.*")})

        for flags in self.NAMED:
            with serve(
                self, "--cache-dir", folder / flags, "--text-only", *flags.split(), env=standin_env()
            ) as server:
                complete(server, self.ids[:65], 1)
        parts = [{"type": "image_url", "image_url": PNG_URL}]
        with serve(self, "--cache-dir", folder / "a picture and a salt") as server:
            server.post(
                CHAT, {"messages": [{"role": "user", "content": parts}], "max_tokens": 1, "cache_salt": "s"}
            )
        names = {path.name: pages(path.name) for path in sorted(folder.iterdir())}
        shutil.rmtree(folder)
        assert all(names.values()), names
        return names

    def make(self, folder):
        answers = {name: self.answer(folder, flags)[1] for name, flags, _ in self.WHOLE}
        write_json(
            folder / "expected.json", {"logprobs": answers, "names": self.page_names(folder / "other")}
        )

    def check(self, folder):
        expected = read_json(folder / "expected.json")
        for name, flags, tolerance in self.WHOLE:
            cached, logprobs = self.answer(folder, flags)
            assert cached == len(self.ids) - 1
            likeliest = dict(sorted(expected["logprobs"][name].items(), key=lambda pair: -pair[1])[:5])
            assert {token: logprobs.get(token) for token in likeliest} == pytest.approx(
                likeliest, abs=tolerance
            )
        assert self.page_names(folder / "other") == expected["names"]

    def make_later(self, folder):
        (folder / "prefixes/format").write_text(f"{LATER}\n")
        (folder / "prefixes/unfinished").write_text("what this release would remove")

    def complaint(self, folder):
        return self.cairn("serve", self.model, "--port", 0, "--cache-dir", folder, status=1).stderr


class HubCache(Format):
    """A whole revision, and a download of the next that was cut off."""

    name = "hub-cache"
    home = "hub/models--acme--tiny"
    SHARD, CUT = "model.safetensors", 40
    FILES = (("config.json", b'{"model_type": "llama"}'), ("tokenizer.json", b"{}"), (SHARD, b"first " * 20))
    NEXT = b"second " * 20

    def destination(self, folder):
        return []

    @contextlib.contextmanager
    def hub(self, folder):
        def pull(*flags, offline=None, status=0):
            env = dict.fromkeys(["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN"])
            env |= {"HF_HOME": folder, "HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": offline, "no_proxy": "*"}
            return self.cairn("pull", NAME, *self.destination(folder), *flags, env=env, status=status)

        with MockHub(dict(self.FILES)) as hub:
            hub.publish(dict(self.FILES) | {self.SHARD: self.NEXT}, "next")
            yield hub, pull

    def make(self, folder):
        with self.hub(folder) as (_, pull):
            pull()
        blobs = folder / self.home / "blobs"
        blobs.mkdir(exist_ok=True)
        (blobs / f"{blob_name(self.SHARD, self.NEXT)}.incomplete").write_bytes(self.NEXT[: self.CUT])
        for lock in list(folder.rglob("*.lock")):
            lock.unlink()

    def check(self, folder):
        with self.hub(folder) as (hub, pull):
            path = folder / pull(offline=1).stdout.strip()
            assert {name: (path / name).read_bytes() for name, _ in self.FILES} == dict(self.FILES)
            pull()
            assert hub.downloads() == []
            path = folder / pull("--revision", "next").stdout.strip()
            assert (path / self.SHARD).read_bytes() == self.NEXT
            assert [seen.start for seen in hub.downloads()] == [self.CUT]

    def make_later(self, folder):
        (folder / self.home / ".cairn/format").write_text(f"{LATER}\n")

    def complaint(self, folder):
        with self.hub(folder) as (_, pull):
            return pull("--revision", "next", status=1).stderr


class DownloadFolder(HubCache):
    name = "download-folder"
    home = "model/.cache/cairn/models--acme--tiny"

    def destination(self, folder):
        return ["--dir", folder / "model"]


def serve_briefly(self):
    """Its context is too short for most of the built-in probes, which keeps a recording small."""
    return serve(self, *EXACT, "--text-only", "--max-context", 400)


def record(self, probes, recording):
    with serve_briefly(self) as server:
        self.cairn("verify", server.url, "--long-context", 0, "--record", recording, "--probes", probes)
    return read_json(recording)


class Probes(Format):
    name = "verify-probes"

    def check(self, folder):
        recording = record(self, folder / "probes.json", folder / "recording.json")
        asked = {p["name"]: [step["request"] for step in p.get("steps", [])] for p in recording["probes"]}
        for probe in read_json(folder / "probes.json")["probes"]:
            for field in probe.keys() - {"name"}:
                assert probe[field] in [request.get(field) for request in asked[probe["name"]]]

    def make_later(self, folder):
        edit_json(folder / "probes.json", version=LATER, probes={})

    def complaint(self, folder):
        with serve_briefly(self) as server:
            flags = ("--record", folder / "recording.json", "--probes", folder / "probes.json")
            return self.cairn("verify", server.url, *flags, status=1).stderr


class Recording(Format):
    name = "verify-recording"

    def make(self, folder):
        record(self, newest(Probes.name) / "probes.json", folder / "recording.json")

    def verify(self, folder, *flags, status):
        with serve_briefly(self) as server:
            return self.cairn(
                "verify", server.url, "--against", folder / "recording.json", *flags, status=status
            )

    def check(self, folder):
        report = json.loads(self.verify(folder, "--tolerance", 0.01, "--json", status=0).stdout)
        recorded = read_json(folder / "recording.json")["probes"]
        results = {probe["name"]: "skipped" if "skipped" in probe else "passed" for probe in recorded}
        assert {probe["name"]: probe["result"] for probe in report["probes"]} == results

    def make_later(self, folder):
        edit_json(folder / "recording.json", version=LATER, probes={})

    def complaint(self, folder):
        return self.verify(folder, status=1).stderr
