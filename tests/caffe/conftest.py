"""Finds what scripts/install-caffe has installed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from batchwell.layers.caffe.install import install

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "batchwell")


def installed(program, name):
    if not program.exists():
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"{name} is not installed. With micromamba on the PATH, run scripts/install-caffe.")
    return program


class Interpreter:
    """Another Python, which finds the client but not the engine."""

    def __init__(self, program, modules):
        self.program = program
        install(str(program), modules)
        self.env = {
            "PYTHONPATH": str(modules),
            "GLOG_minloglevel": "2",
            "OPENBLAS_NUM_THREADS": "1",
        }

    def start(self, script, *args):
        """Runs `script`, with pipes to talk to it."""
        return subprocess.Popen(
            [self.program, "-u", "-c", script, *map(str, args)],
            env=os.environ | self.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def run(self, script, *args, before=()):
        """What `script` prints, once it has ended well."""
        done = self._finish([*before, self.program, "-c", script, *map(str, args)], {})
        assert done.returncode == 0, done.stderr
        return done.stdout

    def tool(self, name, *args):
        """Runs one of Caffe's programs, whose log is its stderr."""
        return self._finish([self.program.with_name(name), *args], {"GLOG_minloglevel": "0"})

    def _finish(self, command, env):
        env = os.environ | self.env | env
        return subprocess.run(command, env=env, capture_output=True, encoding="utf-8")


@pytest.fixture(scope="session")
def caffe(tmp_path_factory):
    program = installed(CACHE / "caffe/bin/caffe", "Caffe").with_name("python")
    return Interpreter(program, tmp_path_factory.mktemp("caffe"))


@pytest.fixture(scope="session")
def python2(tmp_path_factory):
    program = installed(CACHE / "python2/bin/python2.7", "Python 2.7")
    return Interpreter(program, tmp_path_factory.mktemp("python2"))


@pytest.fixture(scope="session")
def python3(tmp_path_factory):
    return Interpreter(Path(sys.executable), tmp_path_factory.mktemp("python3"))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """Runs each test in a copy of the files that Caffe's own tools wrote."""
    shutil.copytree(Path(__file__).with_name("fixtures"), tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
