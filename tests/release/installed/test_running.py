"""With no extras, no compiler, no checkout, and an install that cannot be written to."""

import json
import socket
import subprocess
import tomllib
from pathlib import Path

import pytest
from formats.databases import FIXTURES
from release.format1.contents import FILES, HERE
from release.modes import OBEYING_MODES, read_only
from sources.samples import folder

FIRST_RUN = Path(__file__).with_name("first_run.py")
PHOTOS = [f"{name}/{number}.jpg" for name in ("cat", "dog") for number in range(8)]

NEEDS = [
    ("torch", "import batchwell.layers.torch"),
    ("torch", f"bw.Checkpoints('{HERE}/checkpoints').load('best', key='torch')"),
    ("tensorflow", "import batchwell.layers.tensorflow"),
    ("jax", "import batchwell.layers.jax"),
    ("jax", f"bw.Checkpoints('{HERE}/checkpoints').load('best', key='jax')"),
    ("ray", "import batchwell.layers.ray"),
    ("hdf5", "bw.source('table.h5')"),
    ("leveldb", f"bw.source('{FIXTURES}/raw_leveldb')"),
    ("arrow", "bw.source('photos').to_arrow()"),
    ("arrow", "bw.source('photos').export('photos.parquet')"),
    ("video", f"bw.open('{HERE}/dataset')['video'][0, :2]"),
    ("video", f"bw.ingest([dict(a='{FILES}/sound.wav')], 'a', schema=dict(a=bw.Audio()))"),
    ("search", "bw.ingest([dict(v=[1])], 'v', schema=dict(v=bw.Embedding(1))).create_index('v')"),
    ("cloud", "bw.open(f'http://127.0.0.1:{sys.argv[1]}/photos')"),
    ("view", "from batchwell.cli import main; main(['view', 'photos', '--port', '0'])"),
]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="module")
def run(release, home, tmp_path_factory):
    """Runs a program of the install beside a folder `photos`. Gives its output, or its errors."""
    work = tmp_path_factory.mktemp("work")
    folder(work / "photos", *PHOTOS, "dog/8.png", size=(96, 80))
    (work / "table.h5").write_bytes(b"\x89HDF\r\n\x1a\n")

    def run(*command, status=0):
        bare = ["env", "-i", f"HOME={home}", f"PATH={release}/env/bin"]
        done = subprocess.run(
            [*OBEYING_MODES, *bare, *command], cwd=work, capture_output=True, text=True
        )
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    with read_only(release / "env"):
        yield run


def test_it_ingests_and_loads_and_compiles_only_the_first_time(run, release, home):
    first = json.loads(run("python", FIRST_RUN, "photos", "first.well"))
    assert Path(first["package"]).is_relative_to(release / "env")
    assert first["labels"] == [0] * 8 + [1] * 9
    assert first["compiled"]
    assert not list((release / "env").rglob("*.kernel"))
    with read_only(home):
        second = json.loads(run("python", FIRST_RUN, "photos", "second.well"))
    assert second == first | {"compiled": []}


def test_the_command_ingests_verifies_and_explains_itself(run, release):
    assert "Ingested 17 rows" in run("batchwell", "ingest", "photos", "command.well")
    assert run("batchwell", "verify", "command.well") == "No damage.\n"
    assert "The dataset's folder or URL." in run("batchwell", "merge", "--help")
    assert run("batchwell", "--version") == f"batchwell {project(release)['version']}\n"


def test_no_module_needs_an_undeclared_library(run):
    program = """if True:
        import importlib, pkgutil, batchwell as bw
        for module in pkgutil.walk_packages(bw.__path__, "batchwell."):
            try:
                importlib.import_module(module.name)
            except bw.MissingExtraError:
                pass
            except ModuleNotFoundError as error:
                print(error.name)
    """
    # The modules that import these are reached only through one that names the extra.
    assert set(run("python", "-c", program).split()) <= {"anyio", "ray", "starlette"}


@pytest.mark.parametrize(("extra", "use"), NEEDS, ids=[extra for extra, _ in NEEDS])
def test_a_missing_extra_is_named_with_its_install_command(run, extra, use):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = str(server.getsockname()[1])
        errors = run("python", "-c", f"import sys, batchwell as bw; {use}", port, status=1)
    assert f'pip install ".[{extra}]"' in errors.splitlines()[-1]


def test_no_extra_is_left_untried(release):
    assert dict(NEEDS).keys() == project(release)["optional-dependencies"].keys() - {"dev"}


def project(release):
    return tomllib.loads((release / "source/pyproject.toml").read_text())["project"]
