"""The Dockerfile's commands, without Docker: a temporary folder stands for the image's root."""

import json
import os
import re
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from tests.fronts.web import Web
from tests.harness.processes import PROJECT, Process, clean_environment, eventually, free_port
from tests.packaging.installs import run

pytestmark = [pytest.mark.packaging, pytest.mark.timeout(600)]

BUILD, FINAL = [
    re.findall(r"^([A-Z]+) +(.*)", stage.replace("\\\n", ""), re.MULTILINE)
    for stage in (PROJECT / "Dockerfile").read_text().split("FROM ")[1:]
]
SETTINGS = dict(FINAL)
UID, GID = SETTINGS["USER"].split(":")
AS_ROOT = os.getuid() == 0
AS_USER = ["setpriv", f"--reuid={UID}", f"--regid={GID}", "--clear-groups"] if AS_ROOT else []


def usable_python():
    """One that the image's user can run: ours may be in root's home."""
    for python in (os.path.realpath(sys.executable), "/usr/bin/python3"):
        script = "import sys; assert sys.version_info >= (3, 11)"
        if run(*AS_USER, "env", python, "-c", script, check=False).returncode == 0:
            return python
    raise RuntimeError(f"user {UID} can run no Python 3.11 or later")


class Image:
    def __init__(self, root):
        self.root = root
        self.ports = {"50051": str(free_port()), "8080": str(free_port())}

    def local(self, text):
        """With the image's paths under our root, and its ports free ones."""
        text = re.sub(r":(50051|8080)\b", lambda it: f":{self.ports[it[1]]}", text)
        return re.sub(r"/(opt/sluicegate|etc/sluicegate|data)\b", rf"{self.root}\g<0>", text)

    def build(self):
        source = self.root / "src"
        source.mkdir()
        tools = f'python() {{ {usable_python()} "$@"; }}; pip() {{ {sys.executable} -m pip "$@"; }}'
        for instruction, text in BUILD:
            if instruction == "COPY":
                *sources, target = self.local(text).split()
                assert {f"!{it}" for it in sources} <= {*read(".dockerignore").split()}
                run("cp", "-R", *(PROJECT / it for it in sources), target, cwd=source)
            elif instruction == "RUN":
                run("sh", "-c", f"{tools}; {self.local(text)}", cwd=source)
        shutil.rmtree(source)
        run("sh", "-c", self.local(SETTINGS["RUN"] if AS_ROOT else "mkdir /data"))

    def environment(self):
        pairs = [it for name, text in FINAL if name == "ENV" for it in self.local(text).split()]
        return dict(os.path.expandvars(pair).split("=", 1) for pair in pairs)

    def command(self, words):
        return [*AS_USER, "env", *map(self.local, words)]

    def run(self, words, **env):
        env = clean_environment(**self.environment(), **env)
        return run(*self.command(words), env=env, check=False, cwd=self.root)

    def healthy(self):
        return self.run(json.loads(SETTINGS["HEALTHCHECK"].partition("CMD")[2])).returncode == 0


def read(name):
    return (PROJECT / name).read_text()


@pytest.fixture(scope="module")
def image():
    with tempfile.TemporaryDirectory() as root:  # pytest's own folders are closed to other users
        os.chmod(root, 0o755)
        image = Image(Path(root))
        image.build()
        yield image


def test_with_no_arguments_it_says_what_it_needs(image):
    result = image.run(json.loads(SETTINGS["ENTRYPOINT"]) + json.loads(SETTINGS["CMD"]))
    assert result.returncode == 2
    assert "--allow-anonymous" in result.stderr


def test_the_documented_docker_run_serves_as_a_plain_user(image, tmp_path):
    text = read("docs/deploying.md").replace("\\\n", "")
    words = shlex.split(re.search(r"^docker run .*", text, re.MULTILINE)[0])
    tokens = {words[i + 1]: f"hush{i}" for i, word in enumerate(words) if word == "-e"}
    assert "$PWD/deploy:/etc/sluicegate:ro" in words
    shutil.copytree(PROJECT / "deploy", image.local("/etc/sluicegate"))
    command = json.loads(SETTINGS["ENTRYPOINT"]) + words[words.index("sluicegate") + 1 :]
    assert not image.healthy()
    container = Process(image.command(command), tmp_path / "log", image.environment() | tokens)
    try:
        container.spawn()
        eventually(lambda: image.healthy() or not container.running, 60)
        assert container.running, container.log()
        acquire = ["sluicegate", "acquire", "vfs", "--target", "127.0.0.1:50051"]
        assert (image.run(acquire).returncode, image.run(acquire, **tokens).returncode) == (2, 0)
        web = Web(int(image.ports["8080"]))
        assert web.acquire("vfs", tokens["SLUICEGATE_TOKEN"]).json["remaining"] == 58
        assert {it.stat().st_uid for it in (image.root / "data").iterdir()} - {0}
        assert container.terminate() == 0
    finally:
        container.kill()
