"""An etcd cluster, looked at through etcdctl as an operator would."""

import base64
import json
import subprocess
from pathlib import Path

from .processes import Process, clean_environment, eventually, free_port, program


class Member(Process):
    def __init__(self, folder, name, peers, scheme, flags):
        self.address = f"127.0.0.1:{free_port()}"
        self.url = f"{scheme}://{self.address}"
        command = [
            program("etcd"),
            f"--name={name}",
            f"--data-dir={folder / name}",
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            f"--listen-peer-urls={peers[name]}",
            f"--initial-advertise-peer-urls={peers[name]}",
            f"--initial-cluster={','.join(f'{n}={url}' for n, url in peers.items())}",
        ]
        super().__init__([*command, *flags], folder / f"{name}.log")


class Etcd:
    """`ctl_flags` carry what etcdctl needs for TLS or a login."""

    def __init__(self, folder, size=1, flags=(), scheme="http", ctl_flags=()):
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        peers = {f"member{i}": f"http://127.0.0.1:{free_port()}" for i in range(size)}
        self.members = [Member(folder, name, peers, scheme, flags) for name in peers]
        self.endpoints = ",".join(member.url for member in self.members)
        self.ctl_flags = list(ctl_flags)

    def start(self):
        for member in self.members:
            if not member.running:
                member.spawn()
        eventually(lambda: self._run("get", "--command-timeout=1s", "?").returncode == 0, 30)
        return self

    def kill(self):
        for member in self.members:
            member.kill()

    def ctl_command(self, *args):
        return [program("etcdctl"), f"--endpoints={self.endpoints}", *self.ctl_flags, *args]

    def ctl(self, *args):
        result = self._run(*args)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def entries(self, prefix):
        """Each key under the prefix, with its `value`, `lease` and revisions."""
        found = json.loads(self.ctl("get", prefix, "--prefix", "-w", "json")).get("kvs", [])
        return {_text(kv["key"]): kv | {"value": _text(kv.get("value", ""))} for kv in found}

    def leader(self):
        """None during an election."""
        listing = self._run("endpoint", "status", "--command-timeout=1s", "-w", "json").stdout
        for it in json.loads(listing or "[]") or []:
            if it["Status"].get("leader") == it["Status"]["header"]["member_id"]:
                return next(member for member in self.members if member.url == it["Endpoint"])
        return None

    def _run(self, *args):
        command = self.ctl_command(*args)
        return subprocess.run(command, capture_output=True, text=True, env=clean_environment())


def _text(encoded):
    return base64.b64decode(encoded).decode(errors="replace")
