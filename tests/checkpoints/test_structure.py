"""What goes in comes out, whatever its shape."""

import copy
import json
import random
import subprocess
import sys
from collections import Counter, OrderedDict, defaultdict, namedtuple
from pathlib import Path

import numpy as np
import pytest
import xxhash
import zstandard
from checkpoints.states import assert_same, disk_bytes, weights
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import batchwell as bw

Adam = namedtuple("Adam", "count mu")

keys = (
    st.none() | st.booleans() | st.integers() | st.text() | st.binary() | st.tuples(st.integers())
)
dtypes = st.sampled_from(["?", "i1", "u2", "i4", "u8", "f2", "f4", "f8", "c8", "c16"])
tensors = arrays.arrays(dtypes, arrays.array_shapes(min_dims=0, min_side=0))
leaves = keys | st.floats() | st.complex_numbers() | st.frozensets(keys) | tensors.map(np.transpose)
states = st.recursive(
    leaves | dtypes.map(np.dtype).flatmap(arrays.from_dtype),
    lambda inner: (
        st.lists(inner)
        | st.lists(inner).map(tuple)
        | st.dictionaries(keys, inner)
        | st.dictionaries(keys, inner).map(OrderedDict)
    ),
    max_leaves=12,
)


@given(states)
@settings(max_examples=60, derandomize=True, deadline=None, database=None)
def test_any_state_comes_back_exactly(state):
    run = bw.Checkpoints("memory://")
    run.save(state)
    assert_same(run.load(), state)


def test_awkward_values_come_back_exactly(memory):
    state = {
        "tensor": {"tensor": 0, "dict": [], "ranks": [1]},
        1: 7**6000,
        "1": [-(2**53) - 1, float("nan"), -float("inf"), -0.0, 1.0, True, "\ud800", b"\0\xff"],
        2.5: Counter({30: 1, 80: 2}),
        "scalars": (np.float64(0.1), np.bool_(True), np.uint64(2**64 - 1), {1, 2}),
        "blocks": np.arange(2_500_001, dtype=np.int32),
        "strided": np.arange(24).reshape(4, 6)[::-1, ::2],
    }
    memory.save(state)
    assert_same(memory.load(), state)
    memory.save(np.arange(3, dtype=">i4"))
    assert_same(memory.load(), np.arange(3, dtype=np.int32))


def test_random_states_go_on_where_they_were(memory):
    python, legacy, modern = random.Random(1), np.random.RandomState(2), np.random.default_rng(3)
    memory.save([python.getstate(), legacy.get_state(), modern.bit_generator.state])
    expected = python.random(), legacy.random(), modern.random()
    saved = memory.load()
    python.setstate(saved[0])
    legacy.set_state(saved[1])
    modern.bit_generator.state = saved[2]
    assert (python.random(), legacy.random(), modern.random()) == expected


def test_a_named_tuple_takes_its_class_from_a_template_and_works_without_one(memory):
    state = (Adam(np.int32(3), {"w": weights(0)}), Adam(0, None))
    memory.save(state)
    assert_same(memory.load(into=(Adam(0, {"w": weights(1)}), Adam(5, None))), state)
    first, second = copy.deepcopy(memory.load())
    assert (first.count, second._replace(mu=1), repr(second)) == (
        3,
        (0, 1),
        "Adam(count=0, mu=None)",
    )
    memory.save(first)
    assert_same(memory.load(into=Adam(None, None)), state[0])
    with pytest.raises(bw.DataError, match=r"the fields \('count', 'mu'\), and into has the f"):
        memory.load(into=namedtuple("Other", "mu count")(0, 0))


def test_tied_arrays_are_stored_once_and_come_back_tied(run):
    tied, small = weights(0, 100_000), weights(1)
    run.save({"a": tied, "b": tied[:], "small": small, "equal": small.copy()})
    state = run.load()
    assert state["a"] is state["b"]
    assert not np.shares_memory(state["small"], state["equal"])
    assert disk_bytes(run) < 1.03 * tied.nbytes


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (object(), "builtins.object"),
        (len, "builtins.builtin_function"),
        (defaultdict(list), "collections.defaultdict"),
        (np.array(["text"]), "dtype str"),
        (np.array([None]), "dtype object"),
        (np.ma.masked_array([1], [True]), "MaskedArray"),
        ({Path("a"): 1}, "pathlib"),
        (bw.PerRank([bw.PerRank(1)]), "another inside"),
    ],
)
def test_what_cannot_be_saved_is_refused_by_its_path(run, value, words):
    with pytest.raises(bw.DataError, match=rf"state\['optimizer'\]\[1\].*{words}"):
        run.save({"model": weights(0), "optimizer": [0, value]})
    assert not Path(run.location).exists()


def test_a_state_that_holds_itself_is_refused(memory):
    loop = []
    loop.append(loop)
    with pytest.raises(bw.DataError, match="holds itself"):
        memory.save(loop)


def test_a_key_or_a_prefix_loads_alone(memory):
    model = {"fc.weight": weights(0), "fc.bias": weights(1), "fc2.weight": weights(2)}
    memory.save({"model": model, "groups": [{0: "first"}], "adam": Adam(4, 5), "none": None})
    assert_same(memory.load(key="model"), model)
    assert_same(memory.load(key="model.fc.bias"), weights(1))
    assert_same(memory.load(key="model.fc"), {"weight": weights(0), "bias": weights(1)})
    assert [memory.load(key=key) for key in ("groups.0.0", "adam.mu", "none")] == ["first", 5, None]
    with pytest.raises(bw.NotFoundError, match=r"no key 'modle'\. Did you mean 'model'"):
        memory.load(key="modle")


def test_dtype_converts_only_floats(memory):
    memory.save({"w": weights(0), "n": np.arange(3), "mask": np.ones(2, bool), "lr": 0.1})
    half = weights(0).astype(np.float16)
    expected = {"w": half, "n": np.arange(3), "mask": np.ones(2, bool), "lr": 0.1}
    assert_same(memory.load(dtype=np.float16), expected)
    with pytest.raises(bw.OptionError, match="dtype cannot be 'int8'"):
        memory.load(dtype="int8")


def test_into_fills_arrays_in_place_and_loads_the_rest_as_saved(memory):
    state = {"w": weights(0).reshape(10, 100), "step": 7, "adam": {"state": {0: weights(1)}}}
    memory.save(state)
    target = np.zeros((100, 10), np.float32).T
    loaded = memory.load(into={"w": target, "step": 0, "adam": {"state": {}}})
    assert loaded["w"] is target
    assert_same(loaded, state)


SAME = weights(9)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"b": np.zeros(999, np.float32)}, r"At b, .* shape \(1000,\), and into has .* \(999,\)"),
        ({"b": np.zeros(1000, np.float16)}, r"float32, and into has float16 \(give dtype"),
        ({"extra": 1}, "no key of its own, and into has 'extra'"),
        ({"b": [SAME]}, "a tensor, and into has a list"),
        ({"c": [SAME]}, "At c, the checkpoint has 2 items, and into has 1"),
        ({"c": [None, SAME]}, r"At c\.1, the checkpoint has a plain value"),
        ({"b": SAME, "c": [SAME, 0]}, "other values than at b, and into has the two tied"),
        ({"b": np.broadcast_to(np.float32(0), 1000)}, "into, at b: .*read-only"),
    ],
)
def test_into_is_checked_before_anything_changes(memory, change, words):
    memory.save({"a": weights(0), "b": weights(1), "c": [weights(2), 3]})
    first = np.zeros(1000, np.float32)
    with pytest.raises(bw.DataError, match=words):
        memory.load(into={"a": first, "b": None, "c": None} | change)
    assert not first.any()


def test_the_documented_format_is_enough_to_read_a_tensor(run):
    big = weights(0, 1_100_000)
    run.save({"step": 3, "w": big})
    folder = Path(run.location)
    root = json.loads((folder / "log/000000000001").read_bytes()[17:])["root"]
    pack, offset, stored, expanded, _ = root["manifest"]
    text = (folder / pack).read_bytes()[offset : offset + stored]
    head, state = map(
        json.loads, (zstandard.decompress(text) if stored < expanded else text).split(b"\n")
    )
    assert state == {"dict": [["step", 3], ["w", {"tensor": 0}]], "type": "dict"}
    dtype, shape, _, _, blocks = head["tensors"][0]
    data = b""
    for pack, offset, size, digest in blocks:
        block = (folder / list(head["packs"])[pack]).read_bytes()[offset : offset + size]
        assert xxhash.xxh3_128_hexdigest(block) == digest
        data += block
    assert_same(np.frombuffer(data, dtype).reshape(shape), big)


def test_numpy_states_import_no_framework():
    code = (
        "import sys, numpy, batchwell as bw; run = bw.Checkpoints('memory://');"
        "run.save([numpy.ones(3)]); run.load();"
        "assert not {'torch', 'jax', 'keras', 'numba', 'cv2', 'ml_dtypes'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
