"""The container files are linted, and their commands run outside a container, at scratch paths."""

import json
import os
import re
import shlex
import ssl
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import kubernetes_validate
import pytest
import yaml

from tests.support.certificates import self_signed
from tests.support.clients import connect, text_of
from tests.support.polling import eventually
from tests.support.programs import ROOT, free_port, need
from tests.support.redis import RedisServer
from tests.team.crew import Team, bearer

pytestmark = pytest.mark.anyio

DOCKERFILE = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
MANIFESTS = ROOT / "deploy" / "kubernetes" / "trunkline.yaml"


def instruction(name):
    return re.findall(rf"^{name} (.*)", DOCKERFILE, re.M)[-1]


class Container:
    """Runs the image's commands with its folders under `root`, on a port of loopback."""

    def __init__(self, root, **env):
        self.root, self.port = root, free_port()
        image = dict(word.split("=", 1) for word in shlex.split(self.moved(instruction("ENV"))))
        self.env = image | env | {"PATH": f"{Path(sys.executable).parent}:{os.defpath}", "HOME": str(root)}
        self.cwd = Path(self.moved(instruction("WORKDIR")))
        self.cwd.mkdir(parents=True)

    def moved(self, text):
        text = re.sub(r"\b(8000|8443)\b", str(self.port), text).replace("0.0.0.0", "127.0.0.1")
        return re.sub(r"/(etc|var/lib)/trunkline", lambda found: f"{self.root}{found[0]}", text)

    def mount(self, path, text):
        (path := Path(self.moved(path))).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def run(self, *command):
        words = map(self.moved, command)
        return subprocess.run([*words], env=self.env, cwd=self.cwd, capture_output=True, text=True)

    @contextmanager
    def started(self, args):
        command = [*json.loads(instruction("ENTRYPOINT")), *map(self.moved, args)]
        with subprocess.Popen(command, env=self.env, cwd=self.cwd) as process:
            try:
                yield
            finally:
                process.terminate()
        assert process.returncode == 0


async def greets(url, key):
    async with connect(url, headers=bearer(key.strip())) as client:
        return "Ada" in text_of(await client.call("hello__hello", {"name": "Ada"}))


def test_the_dockerfile_is_sound_and_runs_without_root():
    subprocess.run([need("hadolint"), ROOT / "Dockerfile"], check=True)
    assert re.fullmatch(r"[1-9]\d*:[1-9]\d*", instruction("USER"))
    sent = (ROOT / ".dockerignore").read_text().split()
    for line in re.findall(r"^COPY (?!--from)(.*)", DOCKERFILE, re.M):
        assert all((ROOT / source).exists() and f"!{source}" in sent for source in line.split()[:-1])


async def test_the_commands_of_the_compose_file_give_a_gateway_with_a_lasting_redis(tmp_path):
    secrets = {"REDIS_PASSWORD": "0f" * 16, "TRUNKLINE_SECRET": "a1" * 32}
    command = [need("docker-compose"), "-f", ROOT / "deploy" / "compose.yaml", "config", "--format", "json"]
    services = json.loads(subprocess.check_output(command, env=os.environ | secrets))["services"]
    with RedisServer(tmp_path, *services["redis"]["command"][1:]) as redis:
        health = services["redis"]["healthcheck"]["test"][1].replace("6379", str(redis.port))
        subprocess.run(health, shell=True, check=True, env=os.environ | services["redis"]["environment"])
        env = services["trunkline"]["environment"]
        redis.url = env["REDIS_URL"] = env["REDIS_URL"].replace("redis:6379", f"127.0.0.1:{redis.port}")
        info = redis.client().info()
        assert (info["aof_enabled"], info["maxmemory_policy"]) == (1, "noeviction")

        container = Container(tmp_path, **env)
        config = (ROOT / "deploy" / "container" / "config.json").read_text()
        container.mount("/etc/trunkline/config.json", container.moved(config))
        healthcheck = json.loads(instruction("HEALTHCHECK").partition("CMD")[2])
        assert container.run(*healthcheck).returncode != 0
        with container.started(json.loads(instruction("CMD"))):
            await eventually(lambda: container.run(*healthcheck).returncode == 0)
            key = container.run("trunkline", "key", "add", "ada", "--role", "dev").stdout
            assert await greets(f"http://127.0.0.1:{container.port}/mcp", key)
            assert redis.client().keys()


def test_the_manifests_fit_the_schemas_of_kubernetes():
    for manifest in yaml.safe_load_all(MANIFESTS.read_text()):
        kubernetes_validate.validate(manifest, kubernetes_validate.latest_version(), strict=True)


async def test_the_command_of_the_pod_answers_its_probes_and_prometheus(tmp_path):
    config_map, replicas, *_ = yaml.safe_load_all(MANIFESTS.read_text())
    pod, config = replicas["spec"]["template"]["spec"], config_map["data"]["config.json"]
    (spec,) = pod["containers"]
    pause = int(spec["lifecycle"]["preStop"]["exec"]["command"][1])
    assert pause + json.loads(config)["limits"]["drain"] + 5 <= pod["terminationGracePeriodSeconds"]
    mounts = {mount["name"]: mount["mountPath"] for mount in spec["volumeMounts"]}
    with RedisServer(tmp_path) as redis:
        container = Container(tmp_path, REDIS_URL=redis.url, TRUNKLINE_SECRET="a1" * 32)
        container.mount(f"{mounts['config']}/config.json", container.moved(config))
        team = Team(tmp_path, roles={"monitor": {"admin": True}})
        monitor = team.join("prometheus", "monitor")
        container.mount(f"{mounts['keys']}/keys.json", team.keys_path.read_text())
        certificate, key = self_signed("127.0.0.1")
        container.mount(f"{mounts['tls']}/tls.crt", certificate)
        container.mount(f"{mounts['tls']}/tls.key", key)
        trust = ssl.create_default_context(cadata=certificate)
        base, name = f"https://127.0.0.1:{container.port}", {"Host": "trunkline-0.trunkline-pods.tools.svc"}

        def status(path, headers=None):
            try:
                return httpx.get(
                    base + path, headers=name | (headers or {}), verify=trust, trust_env=False
                ).status_code
            except httpx.ConnectError:
                return None

        with container.started(spec["args"]):
            for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
                await eventually(lambda probe=probe: status(spec[probe]["httpGet"]["path"]) == 200)
            assert (status("/metrics", monitor), status("/metrics"), status("/mcp", monitor)) == (
                200,
                401,
                421,
            )


@pytest.mark.parametrize(
    ("host", "status"),
    [("trunkline:8000", 200), ("trunkline.tools.svc.cluster.local", 200), ("rebound.example.com", 421)],
)
def test_without_auth_metrics_answer_only_under_names_that_no_website_can_have(gateways, host, status):
    url = gateways.http({"mcpServers": {}}).url.replace("/mcp", "/metrics")
    assert httpx.get(url, headers={"Host": host}, trust_env=False).status_code == status
