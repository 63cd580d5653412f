import tarfile
import zipfile
from pathlib import Path

FOLDERS = {"batchwell": "batchwell", "layers": "batchwell/layers", "store": "batchwell/store"}


def package_files(release):
    """Each one's name in the checkout, and in the package."""
    source = release / "source"
    return {
        str(file.relative_to(source)): str(Path(package, file.relative_to(source / folder)))
        for folder, package in FOLDERS.items()
        for file in (source / folder).rglob("*")
        if file.is_file()
    }


def test_the_wheel_holds_the_three_folders_and_nothing_else(release):
    [wheel] = release.glob("dist/*-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    about = {name for name in names if ".dist-info/" in name}
    assert names - about == set(package_files(release).values())
    assert any(name.endswith("/LICENSE") for name in about)


def test_the_sdist_adds_only_what_builds_and_describes_them(release):
    [sdist] = release.glob("dist/*.tar.gz")
    with tarfile.open(sdist) as archive:
        names = {member.name.partition("/")[2] for member in archive if member.isfile()}
    building = {"MANIFEST.in", "PKG-INFO", "pyproject.toml", "setup.cfg"}
    expected = {*package_files(release), *building, "CHANGELOG.md", "LICENSE", "README.md"}
    assert {name for name in names if ".egg-info/" not in name} == expected
