"""deploy/, but for the chart: each file before its format's own checker, and its commands run here."""

import configparser
import json
import re
import shlex
import shutil
import signal

import pytest
import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models.dashboard import Dashboard

from support.cluster import DEPLOY, Resident, image_path, mpi_settings
from support.gateway import Gateway, MockWorker, write_config
from support.hosts import two_hosts
from support.program import ROOT, TEST_DATA, Program
from support.server import TIMEOUT, Server, wait_for
from support.tools import tool
from support.traffic import ENDLESS, SHORT, TEXT, long_prompt

ALERTS = DEPLOY / "prometheus/alerts.yml"
RULES = [rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]
DASHBOARD = json.loads((DEPLOY / "grafana/cairn.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]
SMALL = ["--threads", "1", "--memory", "512M"]


@pytest.fixture
def host():
    with two_hosts() as (north, _):
        yield north


def write_script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def test_shellcheck_accepts_the_scripts():
    scripts = [path for path in DEPLOY.rglob("*") if path.is_file() and path.read_bytes().startswith(b"#!")]
    assert len(scripts) >= 4
    assert all(path.stat().st_mode & 0o111 for path in scripts)
    tool("shellcheck")(*scripts)


def test_the_dockerfile_parses_and_names_what_exists(cairn):
    steps = pytest.importorskip("dockerfile").parse_file(str(DEPLOY / "Dockerfile"))
    assert {step.cmd for step in steps} <= {
        "ARG",
        "FROM",
        "USER",
        "COPY",
        "ENV",
        "RUN",
        "EXPOSE",
        "ENTRYPOINT",
        "CMD",
    }
    assert [(step.cmd, step.value[0].partition("=")[0]) for step in steps[:2]] == [
        ("ARG", "BASE_IMAGE"),
        ("FROM", "${BASE_IMAGE}"),
    ]
    for step in steps:
        if step.cmd == "COPY" and not step.flags:
            assert all((ROOT / source).exists() for source in step.value[:-1])
        if step.cmd == "RUN":
            tool("shellcheck")("--shell=sh", "-", input=step.value[0])
        if step.cmd in ("ENTRYPOINT", "CMD"):
            assert step.json  # or a shell would take the signals
        if step.cmd == "RUN" and step.value[0].startswith("cairn "):
            cairn(*step.value[0].split()[1:])


@pytest.mark.parametrize("manager", ["apt-get", "dnf"])
def test_the_image_asks_either_package_manager_for_every_library(tmp_path, manager):
    """Every program that would change this machine is a script that only records."""
    for name in (manager, "rm", "ldconfig", "pkg-config"):
        write_script(tmp_path / name, f'echo {name} "$@" >>{tmp_path}/calls')
    for name in ("dirname", "sed"):
        (tmp_path / name).symlink_to(shutil.which(name))
    script = (DEPLOY / "docker/install-libraries").read_text().replace("/etc/", f"{tmp_path}/")
    (tmp_path / "ld.so.conf.d").mkdir()
    Program("/bin/sh")("-c", script, DEPLOY / "docker/install-libraries", env={"PATH": tmp_path})
    calls = (tmp_path / "calls").read_text()
    for library in Program(ROOT / "scripts/install-packages")("--list", "libraries", "ranks").stdout.split():
        stem = re.sub(r"^lib|(4-openssl)?-dev$|-bin$", "", library)
        assert stem in calls, f"{manager} is not asked for {library}"
    assert "openssh-server" in calls


def test_systemd_accepts_the_units(cairn, tmp_path):
    for unit in (DEPLOY / "systemd").glob("*.service"):
        text = unit.read_text().replace("/usr/local/bin/cairn", str(cairn.path))
        (tmp_path / unit.name.replace("@", "@8081")).write_text(text)
    done = tool("systemd-analyze")("verify", "--man=no", *tmp_path.iterdir())
    assert "cairn" not in done.stdout + done.stderr  # an unknown key is only a warning


def unit_command(name, variables, replacements):
    unit = configparser.RawConfigParser(strict=False)
    unit.read(DEPLOY / "systemd" / name)
    line = re.sub(r"\$\{?(\w+)\}?", lambda match: variables[match[1]], unit["Service"]["ExecStart"])
    for old, new in replacements.items():
        line = line.replace(old, str(new))
    return shlex.split(line)


def test_the_units_commands_serve_together(cairn, tiny_k31, host, tmp_path):
    lines = (DEPLOY / "systemd/cairn.env").read_text().splitlines()
    variables = dict(line.split("=", 1) for line in lines if line and line[0] != "#") | {
        "CAIRN_MODEL": str(tiny_k31)
    }
    paths = {
        "/usr/local/bin/cairn": cairn.path,
        "/etc/cairn": DEPLOY / "systemd",
        "%i": 8081,
        "%C": tmp_path,
        "%S": tmp_path,
    }
    env = {"PATH": image_path(cairn), "CAIRN_API_KEY": "key"}
    with (
        Resident(host, unit_command("cairn-server@.service", variables, paths), env),
        Resident(host, unit_command("cairn-gateway.service", variables, paths), env) as gateway,
    ):
        assert gateway.post(TEXT, SHORT)["usage"]["completion_tokens"] == 4


@pytest.mark.parametrize("n_nodes", [1, 2])
def test_a_slurm_job_drains_when_its_script_is_signalled(cairn, tiny_k31, host, tmp_path, n_nodes):
    """Without Slurm's other variables, mpirun keeps both tasks on this host."""
    env = {
        "PATH": image_path(cairn),
        "CAIRN_API_KEY": "key",
        "SLURM_JOB_NUM_NODES": n_nodes,
        "SLURM_NTASKS": 2,
    }
    env |= {"HOME": tmp_path, "OMPI_MCA_plm_rsh_agent": "false"} | mpi_settings(tmp_path, "lo")
    command = [DEPLOY / "slurm/serve.sbatch", tiny_k31, "--tp", 2, "--max-sequences", 1, *SMALL]
    with Resident(host, command, env) as job:
        blocker = job.stream(TEXT, ENDLESS | {"stream": True})
        next(blocker)
        queued = job.send("POST", TEXT, SHORT)
        wait_for(lambda: job.metrics()["cairn_sequences_waiting"] == 1)
        job.process.send_signal(signal.SIGTERM)
        job.wait_for_log("draining")
        blocker.close()
        assert json.load(queued.getresponse())["usage"]["completion_tokens"] == 4
        assert job.process.wait(TIMEOUT) == 0


def test_the_gateway_for_slurm_submits_locates_and_cancels(cairn, tmp_path):
    """Scripts answer as Slurm's commands do: the job is pending at the first look."""
    config = json.loads((DEPLOY / "slurm/gateway.json").read_text())
    config["launcher"]["stop_on_exit"] = True
    with MockWorker() as worker:
        record = f'echo "${{0##*/}} $*" >>{tmp_path}/calls'
        write_script(tmp_path / "sbatch", f"{record}; echo '4711;cluster'")
        write_script(
            tmp_path / "squeue",
            f"[ ! -e {tmp_path}/seen ] || echo {worker.url}; : >{tmp_path}/seen; {record}",
        )
        write_script(tmp_path / "scancel", record)
        with Gateway(
            cairn, "--config", write_config(tmp_path / "gateway.json", config), env={"PATH": tmp_path}
        ) as g:
            g.wait_for_state(worker, "ready")
    calls = (tmp_path / "calls").read_text().splitlines()
    assert [call.split()[0] for call in calls] == ["sbatch", "squeue", "squeue", "scancel"]
    assert "/models/k31" in calls[0]
    assert "--jobs 4711 " in calls[1]
    assert calls[-1] == "scancel 4711"


def test_each_alert_fires_when_it_should_and_only_then(tmp_path):
    promtool, cases = tool("promtool"), TEST_DATA / "alert-cases.yml"
    promtool("check", "rules", ALERTS)
    config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
    del config["scrape_configs"][-1]["kubernetes_sd_configs"]  # Debian builds Prometheus without it
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    promtool("check", "config", "--syntax-only", tmp_path / "prometheus.yml")
    assert re.findall(r'alertname="(\w+)"', cases.read_text()) == [rule["alert"] for rule in RULES]
    promtool("test", "rules", cases)


def assert_kept(ours, theirs, path):
    if isinstance(ours, dict | list):
        for key, value in ours.items() if isinstance(ours, dict) else enumerate(ours):
            assert isinstance(ours, list) or key in theirs, f"Grafana has no field {path}.{key}"
            assert_kept(value, theirs[key], f"{path}.{key}")
    else:
        assert ours == theirs, path


def test_the_dashboard_fits_grafanas_model_and_its_queries_parse(tmp_path):
    register_default_plugins()
    assert_kept(DASHBOARD, json.loads(JSONEncoder().encode(Dashboard.from_json(DASHBOARD))), "")
    assert len({panel["id"] for panel in DASHBOARD["panels"]}) == len(DASHBOARD["panels"])
    rules = [
        {"record": f"query{i}", "expr": q.replace("$__rate_interval", "1m")} for i, q in enumerate(QUERIES)
    ]
    (tmp_path / "rules.yml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    tool("promtool")("check", "rules", tmp_path / "rules.yml")


def test_every_metric_and_label_that_is_named_is_exported(cairn, tiny_k31, tmp_path):
    config = write_config(tmp_path / "gateway.json", {"rollout": {"stable": "default"}})
    with (
        Server(cairn, tiny_k31, "--role", "prefill", *SMALL) as server,
        MockWorker(report={"version": "default"}) as old,
        MockWorker(report={"version": "new"}) as new,
        Gateway(cairn, "--config", config, workers=[old, new]) as gateway,
    ):
        server.post(TEXT, long_prompt(4))
        gateway.post(TEXT, SHORT)
        gateway.admin("POST", "rollout/start", {"version": "new"})
        wait_for(lambda: any("wanted_replicas" in name for name in gateway.metrics()))
        text = server.get("/metrics") + gateway.get("/metrics")
    labels = {name: set() for name in re.findall(r"^# TYPE (\w+) (?:gauge|counter)", text, re.MULTILINE)}
    for name, inside in re.findall(r"^(\w+)(\S*) ", text, re.MULTILINE):
        labels.setdefault(name, set()).update(re.findall(r'(\w+)="', inside))

    texts = [
        path.read_text() for path in DEPLOY.rglob("*") if path.suffix in (".yml", ".yaml", ".json", ".tpl")
    ]
    named = set(re.findall(r"\bcairn_\w+", "".join(texts)))
    assert len(named) > 30
    assert named - set(labels) == set()
    for query in QUERIES + [rule["expr"] for rule in RULES]:
        known = {"job", "instance"}.union(*(labels[name] for name in re.findall(r"cairn_\w+", query)))
        grouped = " ".join(re.findall(r"\b(?:by|without|on|ignoring) \(([^)]*)\)", query))
        assert {*re.findall(r'(\w+)(?:=~?|!=)"', query), *re.findall(r"\w+", grouped)} <= known, query
