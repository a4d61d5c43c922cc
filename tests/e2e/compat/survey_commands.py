"""The commands: their flags, what they print with --json, their exit statuses and their variables."""

import json
import re

from compat.facts import documented
from support.ascend import standin_env
from support.gateway import Gateway, MockWorker
from support.mock_hub import NAME, MockHub
from support.program import ROOT, Program
from support.server import Server

# Lists the variables that cairn itself asks for, and not those of its libraries.
WATCH_GETENV = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
char *getenv(const char *name)
{
    char *(*real)(const char *) = dlsym(RTLD_NEXT, "getenv");
    Dl_info caller;
    if (dladdr(__builtin_return_address(0), &caller) && !strstr(caller.dli_fname, ".so") &&
        strstr(caller.dli_fname, "cairn")) {
        FILE *list = fopen(real("VARIABLES_ASKED"), "ae");
        fprintf(list, "%s\n", name);
        fclose(list);
    }
    return real(name);
}
"""


def flags(site):
    facts = site.pair("commands")[0]
    listing = site.cairn("--help").stdout.partition("Commands:\n")[2].partition("\n\n")[0]
    for command in re.findall(r"^  (\S+)", listing, re.M):
        text = site.cairn(command, "--help").stdout
        operands = re.search(rf"^Usage: cairn {command} (.*)\[FLAGS\]", text, re.M)[1].split()
        n_needed = sum(not operand.startswith("[") for operand in operands)
        facts.add(command, *(f"takes {n}" for n in range(n_needed, len(operands) + 1)))
        for action in operands[0].split("|") if "|" in "".join(operands) else []:
            facts.add(f"{command} {action}")
        for flag, value in re.findall(r"^  (--[\w-]+)(?: (\S+))?  ", text, re.M):
            choices = re.findall(r"(?:^|\|)([a-z][\w-]*)", value)
            facts.add(f"{command} {flag}", *(choices or ["VALUE" if value else "no value"]))
    for flag in ("--help", "--version"):
        site.cairn(flag)
        facts.add(flag, "no value")


def helm_values(site):
    facts = site.pair("helm-values")[0]
    root = json.loads((ROOT / "deploy/helm/cairn/values.schema.json").read_text())

    def walk(schema, path):
        if isinstance(schema, dict) and "$ref" in schema:
            *_, section, name = schema["$ref"].split("/")
            walk(root[section][name], path)
        if not isinstance(schema, dict):
            return
        kinds = schema.get("type", [])
        facts.add(
            path or ".",
            *map(json.dumps, schema.get("enum", [])),
            *([kinds] if isinstance(kinds, str) else kinds),
        )
        for name, member in schema.get("properties", {}).items():
            walk(member, f"{path}.{name}")
        walk(schema.get("additionalProperties"), f"{path}.*")
        walk(schema.get("items"), f"{path}[]")
        for part in [*schema.get("allOf", []), *schema.get("anyOf", []), *schema.get("oneOf", [])]:
            walk(part, path)

    walk(root, "")


class Runs:
    """Runs commands with --json, and notes what they print, exit with and ask of the environment."""

    def __init__(self, site):
        self.cairn, self.asked = site.cairn, site.folder / "asked"
        self.printed, self.statuses = site.pair("json-output")[0], site.pair("exit-statuses")[0]
        watcher = site.folder / "watch.so"
        Program("cc")("-shared", "-fPIC", "-x", "c", "-", "-o", watcher, "-ldl", input=WATCH_GETENV)
        unset = [name for name in documented("docs/downloads.md") if name.isupper()]
        self.env = dict.fromkeys(unset) | {
            "HOME": site.folder,
            "LD_PRELOAD": watcher,
            "VARIABLES_ASKED": self.asked,
        }

    def __call__(self, *args, subject=None, case="that succeeds", env=None):
        done = self.cairn(*args, "--json", env=self.env | (env or {}), status=None)
        assert done.returncode == 0 or case != "that succeeds", done.stderr
        self.statuses.add(f"{args[0]} {case}", done.returncode)
        if done.stdout:
            self.printed.add_shape(subject or args[0], json.loads(done.stdout), enums={"result"})
        return done.stdout

    def note_server(self, command, server):
        self.printed.add_shape(command, json.loads(server.announcement))
        self.statuses.add(f"{command} after SIGTERM", server.status)


def run_models(run, site):
    model, brief = (site.model, "--threads", 1), ("--prompt", 8, "--generate", 2)
    run("--version")
    run("run", *model, "Hi", "--max-tokens", 1, "--ignore-eos", "--seed", 1)
    run("score", *model, "--ids", "1,2,3", "--greedy", 1)
    run("tokenize", site.model, "--text", "Hi")
    run("bench", *model, *brief, "--tp", 2)
    trace, profile = site.folder / "trace.json", site.folder / "profile.json"
    profile.write_text(run("profile", *model, *brief, "--trace", trace))
    run.printed.add_shape("profile --trace", json.loads(trace.read_text()))
    run("doctor", env={"CAIRN_CPU": "scalar"})
    run("doctor", "--device", "ascend", subject="doctor --device ascend", env=standin_env())

    workload = ("--context", 512, "--concurrency", 2)
    run(
        "plan",
        site.model,
        *workload,
        "--hardware",
        "ascend-a3",
        "--devices",
        2,
        "--tpot",
        "1s",
        "--ttft",
        "9s",
    )
    hosts = site.sample("hardware") / "with-units.json"
    run("plan", site.model, *workload, "--hardware", hosts, "--devices", 2)
    small = site.folder / "small.json"
    small.write_text('{"version": 1, "base": "ascend-a3", "memory": "6 GiB"}')
    run(
        "plan",
        site.model,
        "--hardware",
        small,
        "--devices",
        1,
        "--context",
        "1M",
        "--concurrency",
        8,
        case="where nothing fits",
    )
    run("plan", "--hardware", "list", subject="plan --hardware list")
    run("plan", "--hardware", "ascend-a3", subject="plan --hardware NAME")

    run("run", site.folder / "no model", "Hi", case="without its model")
    run("run", *model, "Hi", "--memory", "1M", case="without the memory")
    run("run", *model, "--no-such-flag", case="with an unknown flag")
    run("run", *model, "--temperature", "hot", case="with a bad value")
    run("no-such-command", case="as a command")


def run_clients(run, site):
    with MockHub({path.name: path.read_bytes() for path in site.model.iterdir()}) as hub:
        run("pull", NAME, env={"HF_ENDPOINT": hub.url, "no_proxy": "*"})
        run("pull", "acme/absent", case="of an unknown model", env={"HF_ENDPOINT": hub.url, "no_proxy": "*"})

    recording = site.sample("verify-recording") / "recording.json"
    flags = ("--threads", 1, "--json", "--text-only", "--max-context", 400)
    with Server(site.cairn, site.model, *flags, env=run.env) as server:
        run.note_server("serve", server)
        run("verify", server.url, "--against", recording, subject="verify --against")
        run(
            "verify",
            server.url,
            "--against",
            recording,
            "--tolerance",
            1e-9,
            subject="verify --against",
            case="that fails",
        )
        run("verify", server.url, "--against", site.folder / "absent", case="without a verdict")
        run(
            "verify",
            server.url,
            "--record",
            site.folder / "new.json",
            "--probes",
            site.sample("verify-probes") / "probes.json",
            subject="verify --record",
        )

    with (
        MockWorker() as old,
        MockWorker() as new,
        Gateway(site.cairn, "--json", workers=[old], env=run.env) as g,
    ):
        run.note_server("gateway", g)
        env = {"CAIRN_GATEWAY": g.url, "CAIRN_ADMIN_TOKEN": g.env["CAIRN_ADMIN_TOKEN"]}
        new.ready = 503
        run(
            "rollout",
            "start",
            "v2",
            "--worker",
            new.url,
            "--ready-timeout",
            0.1,
            "--wait",
            case="that is rolled back",
            env=env,
        )
        run("rollout", "status", env=env)


def runs(site):
    run = Runs(site)
    run_models(run, site)
    run_clients(run, site)
    facts, recorded = site.pair("environment")
    for name in set(run.asked.read_text().split()) & (documented("README.md", "docs/*.md") | recorded.keys()):
        facts.add(name)
