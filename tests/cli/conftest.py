import pytest
from sources.samples import folder

from batchwell.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs the command beside a folder `pets`, and gives its status, output and errors."""
    folder(tmp_path / "pets", "cat/a.jpg", "cat/b.jpg", "dog/c.jpg")
    monkeypatch.chdir(tmp_path)

    def run(*args):
        with pytest.raises(SystemExit) as stop:
            main(list(args))
        return stop.value.code, *capsys.readouterr()

    return run
