import jax
import numpy as np
import pytest
from frameworks.adapters import Adapter, assert_same, ids
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import batchwell as bw
from batchwell import transforms as T
from batchwell.layers.jax import _Arrays, batches


def over_devices(*spec):
    return NamedSharding(Mesh(np.reshape(jax.devices("cpu"), (2, 2)), ("a", "b")), P(*spec))


def giving(ds, value):
    return bw.Loader(ds, 8, columns=["_id"], transforms=[lambda row, rng: row | {"x": value}])


@pytest.mark.parametrize(("spec", "rows"), [([("a", "b")], 2), (["a"], 4), ([], 8)])
def test_each_device_holds_its_rows(ds, spec, rows):
    def loader():
        return bw.Loader(ds, 8, shuffle=True, last="pad", transforms=[T.RandomResizedCrop(8)])

    found = list(batches(loader(), sharding=over_devices(*spec)))
    assert_same([Adapter("jax").plain(batch) for batch in found], list(loader()))
    for name in ("image", "label", "_valid"):
        assert found[-1][name].sharding == over_devices(*spec)
        assert [len(shard.data) for shard in found[-1][name].addressable_shards] == [rows] * 4


def test_batches_go_to_the_given_or_the_default_device(ds):
    loader, device = bw.Loader(ds, 8, columns=["label", "points"]), jax.devices("cpu")[2]
    given = next(iter(batches(loader, sharding=device)))
    with jax.default_device(device):
        default = next(iter(batches(loader)))
    for batch in (given, default):
        assert batch["label"].devices() == batch["points"][1].devices() == {device}
    assert not default["label"].committed


@pytest.mark.parametrize("value", [np.int64(2**31), np.uint64(2**32), np.float64(1e39)])
def test_a_value_past_32_bits_is_an_error_unless_jax_keeps_64(ds, value):
    with pytest.raises(bw.DataError, match=r"Column 'x': .* does not fit .*jax_enable_x64"):
        next(iter(batches(giving(ds, value))))
    assert len(next(iter(batches(giving(ds, value), output="_id")))) == 8
    with jax.enable_x64(True):
        found = np.asarray(next(iter(batches(giving(ds, value), output="x"))))
    assert (found.dtype, found[0]) == (value.dtype, value)


def test_a_ragged_value_past_32_bits_is_an_error(ds):
    loader = bw.Loader(ds, 8, ragged=["x"], transforms=[lambda row, rng: {"x": np.array([2**40])}])
    with pytest.raises(bw.DataError, match="1099511627776 does not fit int32"):
        next(iter(batches(loader)))


def test_a_scalar_in_a_ragged_column_is_checked_too(ds):
    loader = bw.Loader(ds, 8, ragged=["x"], transforms=[lambda row, rng: {"x": np.int64(2**40)}])
    with pytest.raises(bw.DataError, match="does not fit int32"):
        next(iter(batches(loader)))


def test_doubles_round_and_keep_what_is_not_finite(ds):
    value = np.array([0.1, np.inf, np.nan])
    found = next(iter(batches(giving(ds, value), output="x")))
    np.testing.assert_equal(np.asarray(found[0]), value.astype(np.float32))


def test_batches_that_do_not_divide_are_refused_up_front(ds):
    four = over_devices(("a", "b"))
    with pytest.raises(bw.OptionError, match="batch_size 6 does not divide over 4"):
        batches(bw.Loader(ds, 6, columns=["_id"]), sharding=four)
    with pytest.raises(bw.OptionError, match=r'step of 2 rows.* 4 devices. Use last="pad"'):
        batches(bw.Loader(ds, 8, columns=["_id"]), sharding=four)
    for rank in range(2):  # Rank 0 would get 4 rows, and rank 1 only 3.
        with pytest.raises(bw.OptionError, match="step of 7 rows"):
            batches(bw.Loader(ds[:39], 8, columns=["_id"], shard=(rank, 2)), sharding=four)


def test_a_tail_that_a_resume_leaves_is_refused_up_front(ds):
    arrays = batches(bw.Loader(ds[:40], 8, columns=["_id"]), sharding=over_devices(("a", "b")))
    assert ids(arrays) == list(range(40))
    arrays.load_state_dict(bw.Loader(ds[:40], 3).state_dict(steps=1))
    with pytest.raises(bw.OptionError, match="step of 5 rows"):
        iter(arrays)


def test_a_wrong_sharding_is_named(ds):
    loader = bw.Loader(ds, 8, last="drop", columns=["vector", "label"])
    with pytest.raises(bw.OptionError, match="a device or a NamedSharding"):
        batches(loader, sharding=P("a"))
    with pytest.raises(bw.OptionError, match="column 'label'"):
        next(iter(batches(loader, sharding=over_devices("a", "b"))))


@pytest.mark.parametrize("sharded", [False, True])
def test_normalize_has_the_same_bits_on_the_device(ds, sharded):
    normalize = T.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    crop = {"columns": ["image"], "transforms": [T.CenterCrop(20)]}
    pixels = next(iter(bw.Loader(ds, 40, **crop)))
    crop["transforms"].append(normalize)
    delivery = _Arrays(jax.devices("cpu")[0], over_devices("a") if sharded else None, False, ())
    found = delivery.receiver({"image": normalize.scaling(3)})(delivery.send(pixels))["image"]
    assert found.tobytes() == next(iter(bw.Loader(ds, 40, **crop)))["image"].tobytes()


def test_a_donated_batch_leaves_later_ones_whole(ds):
    def loader():
        return bw.Loader(ds, 8, columns=["vector"], queue_size=1)

    double = jax.jit(lambda x: 2 * x, donate_argnums=0)
    found = [double(vector) for vector in batches(loader(), output="vector")]
    np.testing.assert_equal(np.concatenate(found), 2 * ds["vector"][:])
