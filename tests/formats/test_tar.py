"""Extended headers, whose values may hold anything. tests/cloud/test_webdataset.py has the rest."""

import tarfile

import pytest
from fuzz.targets.tar import shard

import batchwell as bw


@pytest.fixture
def keys(tmp_path):
    def keys(data):
        (tmp_path / "a.tar").write_bytes(data)
        return bw.source(tmp_path / "a.tar")["key"][:]

    return keys


def test_a_newline_neither_ends_a_name_nor_starts_a_field(keys):
    data = shard(tarfile.PAX_FORMAT, {"é\nb.txt": b"x"}, comment="\n14 path=c.txt\n9 size=0")
    assert keys(data) == ["é\nb"]


@pytest.mark.parametrize("format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_a_null_in_a_long_name_does_not_shift_the_keys_after_it(keys, format):
    files = {"a.txt": b"x", "b" * 100 + "\0c.txt": b"y", "d.txt": b"z"}
    assert keys(shard(format, files)) == ["a", "d"]  # The name ends there, before its extension.


def test_a_false_length_of_a_field_is_damage(keys):
    data = shard(tarfile.PAX_FORMAT, {"a.txt": b"x"}, comment="hi")
    with pytest.raises(bw.DataError, match="damaged at byte 512"):
        keys(data.replace(b"14 comment", b"13 comment"))


def test_a_vast_extended_header_is_refused(keys):
    with pytest.raises(bw.DataError, match="past the limit of 1 MiB"):
        keys(shard(tarfile.PAX_FORMAT, {"a.txt": b"x"}, comment="a" * (1 << 20)))
