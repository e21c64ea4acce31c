"""Virtual environments outside the checkout."""

import subprocess
import sys

from tests.harness.processes import clean_environment


def run(*command, check=True, **options):
    options.setdefault("env", clean_environment(PYTHONPATH=""))
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert not (check and result.returncode), result.stdout + result.stderr
    return result


class Venv:
    def __init__(self, folder, *requirements):
        self.folder = folder
        run(sys.executable, "-m", "venv", "--without-pip", folder)
        self.pip("install", "--no-compile", *requirements)

    def pip(self, *args):
        return run(sys.executable, "-m", "pip", "--python", self.folder, *args).stdout

    def run(self, name, *args, **options):
        return run(self.folder / "bin" / name, *args, cwd=self.folder, **options)

    def serving(self, replica):
        """The replica, to be run from this environment."""
        replica.command[0] = str(self.folder / "bin/sluicegate")
        return replica
