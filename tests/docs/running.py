"""Runs a page's code in the working folder, as a reader who pastes it would."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from unittest import mock
from urllib.request import ProxyHandler, build_opener

import pytest
from docs.pages import PAGES, ROOT, blocks

import batchwell as bw
from batchwell.cli import main
from docs import plan, stand_ins

_ENDPOINT = "http://localhost:9000"
_MAKE_PHOTOS = "python examples/make_photos.py"


def integration_of(block):
    """The folder of tests/integrations that runs this block, or None."""
    return next((name for text, name in plan.INTEGRATIONS.items() if text in block.text), None)


def runs(command):
    return command.startswith(("batchwell ", "export ", _MAKE_PHOTOS))


def run_page(name, integration=None):
    """Runs the blocks of that integration, or else all the others. Gives their namespace."""
    stand_ins.make(plan.FILES.get(name, ""))
    namespace = {"__name__": "page"}
    with mock.patch.dict(os.environ):
        for block in blocks(PAGES[name]):
            if integration_of(block) != integration:
                continue
            if block.language == "python" and name not in plan.EXCERPTS:
                _run_python(block, namespace)
            elif block.is_shell:
                for command in filter(runs, block.commands()):
                    _run_command(command)
    return namespace


def _run_python(block, namespace):
    # Blank lines first, so that a traceback shows the page's own line.
    source = "\n" * (block.line - 1) + _on_loopback(block.text)
    real, made = bw.Loader, []

    def noted(*args, **options):
        made.append(real(*args, **options))
        return made[-1]

    with mock.patch.object(bw, "Loader", noted):
        exec(compile(source, block.page, "exec"), namespace)
    for loader in made:  # A loader is lazy, and most mistakes show only in a batch.
        loader.peek()


def _run_command(command):
    program, *words = shlex.split(_on_loopback(command), comments=True)
    if program == "export":
        os.environ.update(word.split("=", 1) for word in words)
    elif program == "python":
        subprocess.run([sys.executable, ROOT / words[0], *words[1:]], check=True)
    elif words[0] == "view":
        _view(words)
    else:
        with pytest.raises(SystemExit) as stop:
            main(words)
        assert stop.value.code == 0, command


def _view(words):
    """The viewer serves until it is stopped, so it needs a process of its own."""
    command = [Path(sys.executable).with_name("batchwell"), *words, "--port=0", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as viewer:
        try:
            address = viewer.stdout.readline().split()[-1]
            with build_opener(ProxyHandler({})).open(address, timeout=30) as page:
                assert b"<title>" in page.read()
        finally:
            viewer.kill()


def _on_loopback(code):
    """The code with the tests' own server as its endpoint. It may name no other."""
    for address in re.findall(r"\w+://[^/\s\"']*", code):
        assert address in ("s3://bucket", _ENDPOINT), f"No stand-in serves {address}."
    return code.replace(_ENDPOINT, os.environ["AWS_ENDPOINT_URL"])
