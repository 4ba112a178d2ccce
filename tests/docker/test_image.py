"""The Dockerfile's own commands, run in a folder that stands for the image."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
import yaml

from tests.support.browser import program
from tests.support.programs import DOCKER
from tests.support.sidecar import Sidecar, until
from tests.support.traces import RunBuilder

pytestmark = [
    pytest.mark.programs,
    pytest.mark.skipif(
        not os.environ.get("REQUIRE_PROGRAMS"), reason="needs a package index: set REQUIRE_PROGRAMS"
    ),
]

ROOT = DOCKER.parent
TOKEN = "a-long-random-text"


def stages(image):
    """Each stage's instructions, with their paths moved into the folder."""
    text = re.sub(r"/(opt|data)\b", rf"{image}/\1", (DOCKER / "Dockerfile").read_text())
    return [re.findall(r"^([A-Z]+) (.*)", stage, re.M) for stage in text.split("\nFROM ")[1:]]


def given(stage, instruction):
    return [argument for name, argument in stage if name == instruction]


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    image = tmp_path_factory.mktemp("image")
    build, _ = stages(image)
    (source := image / "source").mkdir()
    admitted = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.M)
    for *names, target in map(str.split, given(build, "COPY")):
        for name in names:
            assert name in admitted
            copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
            copy(ROOT / name, source / target)

    # Only Python and uv are on the path. uv keeps its cache, and compiles nothing ahead.
    (tools := image / "bin").mkdir()
    (tools / "python").symlink_to(os.path.realpath(sys.executable))
    (tools / "uv").symlink_to(program(f"{sys.prefix}/bin/uv", "uv"))
    env = os.environ | {"PATH": f"{tools}:{os.defpath}", "UV_NATIVE_TLS": "1"}
    del env["SSL_CERT_DIR"]  # the tests' own, which is empty
    get_uv, *installing = given(build, "RUN")
    assert "uv==" in get_uv
    for command in installing:
        subprocess.run(command, shell=True, cwd=source, env=env, check=True, timeout=900)
    shutil.rmtree(source)
    yield image
    shutil.rmtree(image)


def started(image, command, *options):
    _, final = stages(image)
    env = dict(pair.replace("$PATH", os.defpath).split("=") for pair in given(final, "ENV"))
    env |= {"CREWTRACE_TOKEN": TOKEN, "PYTHONPATH": ""}
    return Sidecar(env["CREWTRACE_STORE"], *options, command=command, env=env, cwd=image)


def test_the_image_starts_and_is_healthy_until_it_is_stopped(image):
    _, final = stages(image)
    [user], [command], [check] = (given(final, name) for name in ("USER", "CMD", "HEALTHCHECK"))
    assert int(user) > 0

    with started(image, json.loads(command)) as sidecar:
        probe = json.loads(check.partition("CMD")[2].replace("4318", sidecar.url.split(":")[2]))
        path = {"PATH": f"{image}/opt/crewtrace/bin"}
        assert subprocess.run(probe, env=path).returncode == 0
        assert sidecar.http.get("/").status_code == 401
        assert sidecar.stop() == 0
    assert subprocess.run(probe, env=path, capture_output=True).returncode == 1


def test_the_kubernetes_sidecar_checks_a_run_and_serves_every_kind_of_answer(image):
    pod = yaml.safe_load((DOCKER / "kubernetes.yaml").read_text())["spec"]["template"]["spec"]
    [container], [crew] = pod["initContainers"], pod["containers"]
    options = [argument.replace("/etc/crewtrace", str(ROOT)) for argument in container["args"]]
    headers = next(each["value"] for each in crew["env"] if each["name"].endswith("_HEADERS"))
    name, value = headers.replace("$(CREWTRACE_TOKEN)", TOKEN).replace("%20", " ").split("=")
    run = RunBuilder()
    run.llm()

    with started(image, container["command"], *options) as sidecar:
        assert sidecar.http.get(container["livenessProbe"]["httpGet"]["path"]).is_success
        sidecar.http.headers[name] = value
        sidecar.send(run.finish())
        until(lambda: "policy lookup always runs: " in sidecar.log)
        for path in ("/", f"/runs/{run.id}", f"/api/traces/{run.id}", "/metrics"):
            assert "policy lookup always runs" in sidecar.http.get(path).text
