import subprocess
import sys
from importlib.metadata import version

from typer.main import get_command

from batchwell.cli import app

HELP = """
import sys
before = set(sys.modules)
from batchwell.cli import app
for verb in sys.argv[1:]:
    app([*verb.split(), "--help"], prog_name="batchwell", standalone_mode=False)
print(*set(sys.modules) - before, file=sys.stderr)
"""


def verbs(command, *words):
    yield " ".join(words)
    for word, inner in getattr(command, "commands", {}).items():
        yield from verbs(inner, *words, word)


VERBS = list(verbs(get_command(app)))


def test_no_help_loads_a_heavy_library_or_the_store():
    done = subprocess.run([sys.executable, "-c", HELP, *VERBS], capture_output=True, text=True)
    assert done.stdout.count("Usage: batchwell") == len(VERBS) > 30, done.stderr
    loaded = set(done.stderr.split())
    assert "typer" in loaded
    assert not loaded & {"cv2", "numba", "numpy", "PIL", "rich", "zstandard"}
    inner = {name for name in loaded if name.startswith(("batchwell.store.", "batchwell.layers"))}
    assert inner <= {"batchwell.store.errors"}


def test_no_verbs_summary_is_cut_off(run, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    for group in ("", "column", "checkpoints", "caffe"):
        summaries = run(*group.split(), "--help")[1].partition("Commands:")[2]
        assert summaries
        assert "..." not in summaries


def test_the_version_is_the_installed_one(run):
    assert run("--version") == (0, f"batchwell {version('batchwell')}\n", "")
