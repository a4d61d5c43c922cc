"""The Helm chart: its objects against Kubernetes's schemas, and its pods run in network namespaces."""

import contextlib
import json
import re
import signal
import subprocess
from pathlib import Path

import jsonschema
import pytest
import yaml

from support.cluster import CHART, Cluster, Resident, helm, mpi_settings, pod_templates, render, validate
from support.hosts import ADDRESSES, NETWORK, two_hosts
from support.server import TIMEOUT, wait_for
from support.tools import tool
from support.traffic import ENDLESS, SHORT, TEXT, long_prompt

EXAMPLES = {path.stem: yaml.safe_load(path.read_text()) for path in (CHART / "examples").iterdir()}
UNUSUAL = {
    "existingSecret": "mine",
    "imagePullSecrets": [{"name": "pull"}],
    "weights": {"volume": {"hostPath": {"path": "/data"}}},
    "versions": [{"name": "1.10", "model": "a b"}, {"name": "K3.1-pro-2026-12", "model": "b", "replicas": 0}],
    "pools": [
        {"role": "prefill", "hosts": 2, "layout": {"pp": 2}, "surge": 1},
        {"role": "decode", "device": "ascend"},
    ],
    "replica": {
        "args": ["--max-context", 1048576],
        "env": [{"name": "A", "value": "b"}],
        "nodeSelector": {"npu": "a3"},
        "tolerations": [{"operator": "Exists"}],
        "annotations": {"a": "b"},
        "volumes": [{"name": "cache", "emptyDir": {}}],
        "volumeMounts": [{"name": "cache", "mountPath": "/cache"}],
    },
    "gateway": {"storage": {"enabled": False}, "service": {"type": "LoadBalancer", "port": 80}},
    "networkPolicy": {"enabled": False},
    "autoscaler": {"enabled": True},
}
VALUES = {"defaults": {}, "unusual": UNUSUAL} | EXAMPLES
SMALL = {"args": ["--threads", 1, "--memory", "512M"]}


def selects(selector, template):
    return selector.items() <= template["metadata"]["labels"].items()


@pytest.mark.parametrize("name", VALUES)
def test_objects_fit_their_schemas_and_each_other(name):
    helm("lint", "--strict", values=VALUES[name])
    objects = render(VALUES[name], release="a-release-whose-name-is-as-long-as-helm-allows-123456")
    pods = [pod for thing in objects.values() for pod in pod_templates(thing)]
    for (kind, own_name), thing in objects.items():
        validate(thing)
        assert len(own_name) <= (63 if kind == "Service" else 46)  # controllers add a number and a hash
        if kind == "Service":
            (chosen,) = [pod for pod in pods if selects(thing["spec"]["selector"], pod)]
            assert (
                chosen["spec"]["containers"][0]["ports"][0]["name"] == thing["spec"]["ports"][0]["targetPort"]
            )
        if kind == "HorizontalPodAutoscaler":
            target = thing["spec"]["scaleTargetRef"]
            assert "replicas" not in objects[target["kind"], target["name"]]["spec"]
    for pod in pods:
        (container,) = pod["spec"]["containers"]
        volumes = {volume["name"] for volume in pod["spec"]["volumes"]} | {"state"}
        assert {mount["name"] for mount in container["volumeMounts"]} <= volumes
        for drain in [arg for arg in container.get("args", []) if arg.startswith("--drain-timeout=")]:
            assert pod["spec"]["terminationGracePeriodSeconds"] > int(drain.partition("=")[2])


def test_values_reach_the_pods():
    group = render(EXAMPLES["ascend"])["LeaderWorkerSet", "cairn-plain-v1"]
    assert group["spec"]["leaderWorkerTemplate"]["size"] == 2
    limits = [pod["spec"]["containers"][0]["resources"]["limits"] for pod in pod_templates(group)]
    assert limits == [{"huawei.com/Ascend910": 16, "memory": "512Gi"}] * 2

    objects = render(UNUSUAL)
    (pod,) = pod_templates(objects["Deployment", "cairn-decode-1-10"])
    args = pod["spec"]["containers"][0]["args"]
    assert args[:1] + args[-2:] == ["/models/a b", "--max-context", "1048576"]
    assert "--pp=1" in args
    assert objects["Deployment", "cairn-decode-k3-1-pro-2026-12"]["spec"]["replicas"] == 0
    assert not [kind for kind, _ in objects if kind == "Secret"]


def test_a_misspelt_field_is_caught():
    objects = render(EXAMPLES["ascend"])
    for kind, right, wrong in [
        ("StatefulSet", "livenessProbe", "livelinessProbe"),
        ("LeaderWorkerSet", "failureThreshold", "failureTreshold"),
        ("LeaderWorkerSet", "startupPolicy", "startPolicy"),
        ("HorizontalPodAutoscaler", "averageValue", "avgValue"),
    ]:
        (thing,) = [thing for (its_kind, _), thing in objects.items() if its_kind == kind]
        with pytest.raises(jsonschema.ValidationError, match=wrong):
            validate(json.loads(json.dumps(thing).replace(right, wrong)))


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"replica": {"drainTimout": 5}}, "drainTimout"),
        ({"pools": [{"role": "plain", "scaling": {"maximum": 5}}]}, "maximum"),
        ({"pools": [{"role": "decode"}]}, "one prefill and one decode"),
        ({"replica": {"hosts": 3, "layout": {"tp": 8}}}, "8 ranks, which its 3 hosts"),
        ({"replica": {"scaling": {"min": 9}}}, "scaling.min"),
        ({"versions": [{"name": "v1", "model": "a"}] * 2}, "v1 twice"),
        ({"versions": [{"name": "a b", "model": "a"}]}, "name"),
    ],
)
def test_faulty_values_are_refused(values, words):
    assert words in helm("template", values=values, status=1).stderr


def test_a_canary_with_two_pools_runs_as_rendered(cairn, tiny_k31, tmp_path):
    versions = [version | {"model": tiny_k31.name} for version in EXAMPLES["canary"]["versions"]]
    objects = render(EXAMPLES["canary"] | {"versions": versions, "replica": SMALL})
    workloads = [name for kind, name in objects if kind == "Deployment"]
    names = {f"{name}-ready.default.svc": f"127.0.0.{i}" for i, name in enumerate(workloads, 2)}
    cluster = Cluster(cairn, objects, tmp_path, tiny_k31.parent, names)
    admin = {"Authorization": f"Bearer {cluster.secret('cairn', 'admin-token')}"}

    with two_hosts() as (host, _), contextlib.ExitStack() as stack:

        def run(thing, address):
            command, env = cluster.pod(*pod_templates(thing))
            command[command.index("--host=0.0.0.0")] = f"--host={address}"  # they share one host
            pod = stack.enter_context(Resident(host, command, env, address))
            for name, probe in pod_templates(thing)[0]["spec"]["containers"][0].items():
                if name.endswith("Probe"):
                    pod.get(probe["httpGet"]["path"], headers={"Authorization": None})
            return pod

        replicas = {
            name: run(objects["Deployment", name], a)
            for name, a in zip(workloads, names.values(), strict=True)
        }
        gateway = run(objects["StatefulSet", "cairn-gateway"], "127.0.0.1")

        def ready():
            found = gateway.get("/admin/status", headers=admin)["replicas"]
            return sorted(f"cairn-{r['pool']}-{r['version']}" for r in found if r["state"] == "ready")

        wait_for(lambda: ready() == sorted(workloads), "every replica to be found")
        for seed in range(4):
            gateway.post(TEXT, long_prompt(200, seed))
        done = {
            name: pod.metrics().get('cairn_handovers_total{outcome="done"}', 0)
            for name, pod in replicas.items()
        }
        assert done == {name: 4 * name.endswith("v1") for name in workloads}

        for (kind, _), thing in objects.items():
            if kind == "HorizontalPodAutoscaler":
                metric = thing["spec"]["metrics"][0]["external"]["metric"]
                labels = metric["selector"]["matchLabels"]
                sample = f'{metric["name"]}{{pool="{labels["pool"]}",version="{labels["version"]}"}}'
                wait_for(
                    lambda s=sample, v=labels["version"]: gateway.metrics().get(s) == (v == "v1"), sample
                )


def test_a_group_starts_over_ssh_and_drains_when_all_its_pods_are_told_to_stop(cairn, tiny_k31, tmp_path):
    tool("sshd")
    mpi = [{"name": name, "value": value} for name, value in mpi_settings(tmp_path, NETWORK).items()]
    replica = {"hosts": 2, "layout": {"tp": 2}, "env": mpi, "args": [*SMALL["args"], "--max-sequences", 1]}
    objects = render({"versions": [{"name": "v1", "model": tiny_k31.name}], "replica": replica})
    names = {"cairn-plain-v1-0-1.cairn-plain-v1.default": ADDRESSES[1]}
    cluster = Cluster(cairn, objects, tmp_path, tiny_k31.parent, names)
    (lead, lead_env), (work, work_env) = map(
        cluster.pod, pod_templates(objects["LeaderWorkerSet", "cairn-plain-v1"])
    )
    injected = {"LWS_LEADER_ADDRESS": "cairn-plain-v1-0.cairn-plain-v1.default", "LWS_GROUP_SIZE": "2"}

    with two_hosts() as (north, south), contextlib.ExitStack() as stack:
        late = ["sh", "-c", 'sleep 0.3; exec "$@"', "sh"]
        worker = stack.enter_context(
            subprocess.Popen([*south.wrapper, *late, *work], env=work_env | {"OWN": "south"})
        )
        stack.callback(worker.terminate)
        leader = stack.enter_context(Resident(north, lead, lead_env | injected))
        (remote,) = [
            name for name in leader.metrics() if name.startswith('cairn_rank_info{rank="1",host="south"')
        ]
        environment = Path("/proc", re.search(r'pid="(\d+)"', remote)[1], "environ").read_text()
        assert "OWN=south" in environment.split("\0")

        blocker = leader.stream(TEXT, ENDLESS | {"stream": True})
        next(blocker)
        queued = leader.send("POST", TEXT, SHORT)
        wait_for(lambda: leader.metrics()["cairn_sequences_waiting"] == 1)
        for pod in (worker, leader.process):
            pod.send_signal(signal.SIGTERM)
        leader.wait_for_log("draining")
        with pytest.raises(subprocess.TimeoutExpired):
            worker.wait(2.5)  # a signalled mpirun would have killed the ranks by now
        blocker.close()
        assert json.load(queued.getresponse())["usage"]["completion_tokens"] == 4
        assert (leader.process.wait(TIMEOUT), worker.wait(TIMEOUT)) == (0, 0)
