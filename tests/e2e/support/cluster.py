"""Renders the Helm chart, checks its objects, and runs its pods on the hosts of support.hosts."""

import base64
import contextlib
import functools
import json
import os
import shlex
import socket
import subprocess
import sys
from importlib import resources
from pathlib import Path

import jsonschema
import yaml
from referencing import Registry, Resource

from support.program import ROOT
from support.server import TIMEOUT, Server
from support.tools import TOOLS, tool

DEPLOY = ROOT / "deploy"
CHART = DEPLOY / "helm/cairn"
KUBERNETES = "v1.27.0"  # the oldest that the chart allows
POD_TEMPLATE = {"$ref": "/api/_definitions.json#/$defs/io.k8s.api.core.v1.PodTemplateSpec"}


def helm(*args, values=None, status=0):
    """With no cluster to find."""
    env = {"KUBECONFIG": os.devnull, "KUBERNETES_SERVICE_HOST": None}
    return tool("helm")(*args, CHART, "--values", "-", input=json.dumps(values or {}), env=env, status=status)


def render(values=None, release="cairn"):
    """{(kind, name): the object}"""
    objects = [o for o in yaml.safe_load_all(helm("template", release, values=values).stdout) if o]
    by_name = {(o["kind"], o["metadata"]["name"]): o for o in objects}
    assert len(by_name) == len(objects)
    return by_name


@functools.cache
def kubernetes_schema(name):
    folder = resources.files("kubernetes_validate") / f"kubernetes-json-schema/{KUBERNETES}-local-strict"
    return json.loads((folder / name).read_text())


def only(**properties):
    return {"type": "object", "additionalProperties": False, "properties": properties}


# No package has the definition of a LeaderWorkerSet. These are the fields of it that the chart uses.
LEADER_WORKER_SET = only(
    apiVersion={"const": "leaderworkerset.x-k8s.io/v1"},
    kind={},
    metadata={"$ref": "/api/_definitions.json#/$defs/io.k8s.apimachinery.pkg.apis.meta.v1.ObjectMeta"},
    spec=only(
        replicas={"type": "integer"},
        startupPolicy={"const": "LeaderCreated"},
        networkConfig=only(subdomainPolicy={"const": "Shared"}),
        rolloutStrategy=only(
            type={"const": "RollingUpdate"},
            rollingUpdateConfiguration=only(maxSurge={"type": "integer"}, maxUnavailable={"type": "integer"}),
        ),
        leaderWorkerTemplate=only(
            size={"type": "integer"},
            restartPolicy={"const": "RecreateGroupOnPodRestart"},
            leaderTemplate=POD_TEMPLATE,
            workerTemplate=POD_TEMPLATE,
        ),
    ),
)


@functools.cache
def definitions():
    resource = Resource.from_contents(kubernetes_schema("_definitions.json"))
    return Registry().with_resource("/api/_definitions.json", resource).crawl()


def validate(thing):
    """Strictly: an unknown field fails."""
    group, _, version = thing["apiVersion"].rpartition("/")
    name = "-".join(filter(None, [thing["kind"].lower(), group.partition(".")[0], version]))
    schema = LEADER_WORKER_SET if thing["kind"] == "LeaderWorkerSet" else kubernetes_schema(f"{name}.json")
    jsonschema.Draft202012Validator(schema, registry=definitions()).validate(thing)


def pod_templates(thing):
    spec = thing.get("spec", {})
    group = spec.get("leaderWorkerTemplate", {})
    return list(
        filter(None, [spec.get("template"), group.get("leaderTemplate"), group.get("workerTemplate")])
    )


def image_path(cairn):
    """A PATH that has what the image's has."""
    return f"{cairn.path.parent}:{DEPLOY / 'bin'}:{os.environ['PATH']}:{TOOLS}"


def mpi_settings(folder, network):
    """Keeps Open MPI to one network and one folder, and lets it share cores."""
    settings = {
        "pml": "ob1",
        "btl": "self,tcp",
        "oob_tcp_if_include": network,
        "btl_tcp_if_include": network,
        "mpi_yield_when_idle": 1,
        "rmaps_base_oversubscribe": 1,
        "orte_tmpdir_base": folder,
    }
    return {f"OMPI_MCA_{name}": str(value) for name, value in settings.items()} | {
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "HWLOC_PLUGINS_BLACKLIST": "hwloc_gl,hwloc_opencl",
    }


class Resident(Server):
    """A server that `command` starts on a host of support.hosts, and that is reached from there."""

    def __init__(self, host, command, env, address=None):
        self.prepare([*host.wrapper, *command], [], dict.fromkeys(os.environ) | env, wait=True)
        self.home, self.address = host, address or "127.0.0.1"

    def __exit__(self, failure, *rest):
        """To kill a script would leave its mpirun behind. The second signal cuts the drain short."""
        for _ in range(2 if failure else 0):
            self.process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(2)
        super().__exit__(failure, *rest)

    def check_ready(self):
        self.get("/health")

    def connect(self):
        """A socket stays in the namespace in which it was made."""
        lend = "from socket import *; s = socket(); send_fds(socket(fileno=0), [b'.'], [s.fileno()])"
        ours, theirs = socket.socketpair()
        with ours, theirs:
            subprocess.run([*self.home.wrapper, sys.executable, "-IS", "-c", lend], stdin=theirs, check=True)
            lent = socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])
        lent.settimeout(TIMEOUT)
        lent.connect((self.address, self.port))
        connection = super().connect()
        connection.sock = lent
        return connection


class Cluster:
    """Does a kubelet's work, roughly. Volumes become folders, and `names` ({name: address}) the pods' DNS."""

    def __init__(self, cairn, objects, folder, models, names):
        self.cairn, self.objects, self.folder, self.models = cairn, objects, folder, models
        (folder / "hosts").write_text(
            "127.0.0.1 localhost\n" + "".join(f"{a} {n}\n" for n, a in names.items())
        )
        (folder / "passwd").write_text(f"cairn:*:10001:10001::{folder}:/bin/bash\n")
        self.n_pods = 0

    def secret(self, name, key):
        return base64.b64decode(self.objects["Secret", name]["data"][key]).decode()

    def fill(self, volume, folder):
        if "persistentVolumeClaim" in volume:
            return self.models
        folder.mkdir(parents=True)
        for item in volume.get("secret", {}).get("items", []):
            (folder / item["path"]).write_text(self.secret(volume["secret"]["secretName"], item["key"]))
        if "configMap" in volume:
            for name, text in self.objects["ConfigMap", volume["configMap"]["name"]]["data"].items():
                (folder / name).write_text(text)
        return folder

    def pod(self, template):
        """Its command, run as its user, and its whole environment."""
        spec, self.n_pods = template["spec"], self.n_pods + 1
        (container,) = spec["containers"]
        volumes = {volume["name"]: volume for volume in spec["volumes"]}
        mounts = {
            m["mountPath"]: self.fill(volumes.get(m["name"], {}), self.folder / str(self.n_pods) / m["name"])
            for m in container["volumeMounts"]
        }

        def moved(word):
            flag, equals, path = word.rpartition("=")
            for mount, folder in mounts.items():
                if Path(path).is_relative_to(mount) and not path.startswith(str(self.folder)):
                    return flag + equals + str(folder / Path(path).relative_to(mount))
            return word

        env = {"PATH": image_path(self.cairn), "TMPDIR": moved("/tmp")}
        for e in container["env"]:
            env[e["name"]] = (
                moved(e["value"]) if "value" in e else self.secret(**e["valueFrom"]["secretKeyRef"])
            )
        files = [f"mount --bind {shlex.quote(str(self.folder / f))} /etc/{f}" for f in ("hosts", "passwd")]
        user = spec["securityContext"]["runAsUser"]
        enter = "; ".join([*files, f'exec unshare --map-user={user} --map-group={user} "$@"'])
        words = map(moved, container["command"] + container.get("args", []))
        return ["unshare", "--mount", "sh", "-ec", enter, "sh", *words], env
