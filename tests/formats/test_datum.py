import struct

import numpy as np
import pytest
from formats.databases import FIXTURES
from fuzz.mutations import mutated, pick

import batchwell as bw
from batchwell.store.sources.datum import Datum, Usual, read_mean_file, write_mean_file

SIDES = b"\x08\x02\x10\x01\x18\x02"  # 2 channels, 1 high, 2 wide.


def test_floats_read_alike_unpacked_packed_or_mixed():
    one_by_one = [b"\x35" + struct.pack("<f", value) for value in (1.5, -2, 0, 4)]
    packed = b"\x32\x08" + struct.pack("<2f", 0, 4)
    label = b"\x28\x07"
    for body in (
        [label, *one_by_one],
        [*one_by_one[:2], label, packed],
        [one_by_one[0], label, *one_by_one[1:]],
    ):
        datum = Datum.parse(SIDES + b"".join(body))
        assert (datum.value.tolist(), datum.label) == ([[[1.5, -2]], [[0, 4]]], 7)


def test_a_long_run_of_unpacked_floats_is_whole():
    values = np.arange(40_000, dtype="f4")
    body = b"".join(b"\x35" + value.tobytes() for value in values)
    datum = Datum.parse(b"\x08\xc0\xb8\x02\x10\x01\x18\x01" + body)
    assert np.array_equal(datum.value, values.reshape(-1, 1, 1))


def test_a_negative_label_and_the_fields_of_forks_are_read():
    others = b"\x40\x05" + b"\x4a\x02hi" + b"\x55abcd" + b"\x59abcdefgh"
    datum = Datum.parse(SIDES + others + b"\x22\x04abcd\x28" + b"\xff" * 9 + b"\x01")
    assert (datum.value.tobytes(), datum.label) == (b"abcd", -1)


@pytest.mark.parametrize("label", [0, -1, 2**31 - 1, -(2**31)])
def test_labels_come_back(label):
    assert Datum.parse(Datum(b"file", label).serialize()) == (b"file", label)


@pytest.mark.parametrize(
    ("message", "problem"),
    [
        (b"", "holds 0 values"),
        (SIDES + b"\x22\x03abc", r"shape \(2, 1, 2\), and holds 3 values"),
        (SIDES + b"\x22\xff\xff\xff\xff\x0fabcd", "has 4 of its 4294967295 bytes"),
        (b"\x08" + b"\x80" * 11, "has no end"),
        (b"\x0a\x01a", "wrong type"),
        (b"\x32\x03abc", "wrong type"),
        (b"\x00\x00", "does not start a field"),
        (b"\x08\xff\xff\xff\xff\x0f\x10\xff\xff\xff\xff\x0f\x18\x01\x22\x01a", r"\(-1, -1, 1\)"),
    ],
)
def test_a_bad_message_is_refused(message, problem):
    with pytest.raises(bw.DataError, match=problem):
        Datum.parse(message)


def test_caffes_mean_file_is_the_mean_of_its_database_in_bgr(tmp_path):
    mean = read_mean_file(FIXTURES / "mean.binaryproto")
    rgb = np.mean(bw.source(FIXTURES / "raw_lmdb")["image"][:], axis=0)
    assert mean.dtype == np.float32
    np.testing.assert_allclose(mean, rgb.transpose(2, 0, 1)[::-1], rtol=1e-6)
    write_mean_file(tmp_path / "mean", mean)
    assert (tmp_path / "mean").read_bytes() == (FIXTURES / "mean.binaryproto").read_bytes()


def test_a_mean_file_may_have_a_shape_and_doubles(tmp_path):
    shape = b"\x3a\x05\x0a\x03\x01\x01\x02"
    (tmp_path / "mean").write_bytes(shape + b"\x42\x10" + struct.pack("<2d", 0.5, 7))
    assert read_mean_file(tmp_path / "mean").tolist() == [[[0.5, 7]]]


def test_bad_mean_files_are_named(tmp_path):
    with pytest.raises(bw.NotFoundError, match="nowhere"):
        read_mean_file(tmp_path / "nowhere")
    (tmp_path / "cut").write_bytes((FIXTURES / "mean.binaryproto").read_bytes()[:-1])
    np.save(tmp_path / "mean.npy", np.zeros((3, 2, 2)))
    for name in ("cut", "mean.npy"):
        with pytest.raises(bw.DataError, match=f"{name} is not a Caffe mean file"):
            read_mean_file(tmp_path / name)
    for array in (np.zeros(3), np.zeros((2, 3, 4, 4)), np.full((1, 1, 1), np.nan)):
        with pytest.raises(bw.DataError, match="A mean image"):
            write_mean_file(tmp_path / "new", array)
    assert not (tmp_path / "new").exists()


def test_a_message_that_passes_as_usual_is_read_as_the_parser_would():
    rng, pixels = np.random.default_rng(0), np.arange(24, dtype=np.uint8).reshape(3, 2, 4)
    usual, passed = Usual(pixels), 0
    for _ in range(2000):
        message = Datum(pixels, int(rng.integers(-3, 300))).serialize()
        message += pick(rng, [b"", b"\x38\0", b"\x38\1", b"\x08\1", b"\x28\7"])
        message = mutated(rng, message) if rng.random() < 0.5 else message
        if (label := usual.label(message)) is not None:
            datum, passed = Datum.parse(message), passed + 1
            assert (label, usual.shape) == (datum.label, datum.value.shape)
            assert usual.reversed_planes(message) == datum.value[::-1].tobytes()
    assert 500 < passed < 1500
