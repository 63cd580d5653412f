"""PyTorch, JAX and Keras, and weights that cross between them."""

import runpy
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
from checkpoints.states import assert_same, bits, disk_bytes

import batchwell as bw
from batchwell.store.checkpoints.tensors import DTYPES

torch = pytest.importorskip("torch")
jax = pytest.importorskip("jax")
jnp = jax.numpy


@pytest.mark.parametrize("name", DTYPES)
def test_every_dtype_comes_back_in_every_layout_and_as_numpy(memory, name):
    dtype = getattr(torch, name)
    noise = np.random.default_rng(0).integers(
        2 if name == "bool" else 256, size=24 * dtype.itemsize
    )
    base = torch.from_numpy(noise.astype(np.uint8)).view(dtype).view(4, 6)
    state = [base, base.T, base[1:3], base[:, 2], base[3, 5], base[:0], base[0].expand(2, 6)]
    memory.save([*state, base.conj()])
    assert_same(memory.load(), [*state, base.conj()])
    targets = [torch.empty_like(tensor) for tensor in [*state, base]]
    memory.load(into=targets)
    assert_same(targets, [*state, base.conj()])
    as_numpy = memory.load(key="1", framework="numpy")
    assert (as_numpy.dtype.name, as_numpy.shape, bits(as_numpy)) == (name, (6, 4), bits(base.T))


def test_a_model_optimizer_and_scheduler_come_back_exactly(memory):
    def parts():
        model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4))
        adam = torch.optim.AdamW(model.parameters())
        return {"model": model, "adam": adam, "lr": torch.optim.lr_scheduler.MultiStepLR(adam, [2])}

    def state_of(parts):
        return {name: part.state_dict() for name, part in parts.items()}

    trained, fresh = parts(), parts()
    trained["model"](torch.randn(3, 4)).square().sum().backward()
    trained["adam"].step()
    memory.save(state_of(trained))
    assert_same(memory.load(), state_of(trained))
    assert_same(memory.load(into=state_of(fresh)), state_of(trained))
    assert_same(fresh["model"].state_dict(), trained["model"].state_dict())
    assert_same(memory.load(key="model.1"), trained["model"][1].state_dict())
    with pytest.raises(bw.DataError, match=r"state\['model'\].*Give its state_dict"):
        memory.save(trained)
    with pytest.raises(bw.DataError, match=r"into, at model.*Give its state_dict"):
        memory.load(key="model", into=fresh["model"])


def test_tied_weights_are_stored_once_and_stay_tied(run):
    model = torch.nn.Sequential(torch.nn.Embedding(500, 64), torch.nn.Linear(64, 500, bias=False))
    model[1].weight = model[0].weight
    run.save(model.state_dict())
    state = run.load(dtype=torch.bfloat16)
    assert state["0.weight"] is state["1.weight"]
    assert disk_bytes(run) < 1.01 * model[0].weight.nbytes
    expected = model[0].weight.detach().clone()
    torch.nn.init.zeros_(model[0].weight)
    run.load(into=dict(model.named_parameters(remove_duplicate=False)))
    assert torch.equal(model[1].weight, expected)


def test_tensors_are_ordinary_after_a_save_and_a_load(memory):
    tensor = torch.ones(100_000)
    memory.save(tensor)
    tensor.resize_(200_000)
    loaded = memory.load()
    assert loaded.untyped_storage().nbytes() == 400_000
    torch.nn.Parameter(loaded.detach_().add_(1)).sum().backward()
    assert memory.load(device="meta").is_meta
    with pytest.raises(bw.OptionError, match="cannot use the device 'gpu'"):
        memory.load(device="gpu")


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: torch.ones(2, device="meta"), "no values yet"),
        (lambda: torch.nn.UninitializedParameter(), "no values yet"),
        (lambda: torch.ones(2).to_sparse(), "sparse"),
        (lambda: jnp.zeros(2, jnp.int4), "dtype int4"),
        (lambda: jax.device_put(jnp.ones(4), over_devices("x")), "is sharded"),
    ],
)
def test_a_tensor_without_plain_values_is_refused_by_name(memory, make, words):
    with pytest.raises(bw.DataError, match=rf"state\['w'\]: .*{words}"):
        memory.save({"w": make()})


def over_devices(*spec):
    mesh = jax.sharding.Mesh(jax.devices(), "x")
    return jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*spec))


def test_weights_cross_between_frameworks(memory):
    tensor = torch.randn(3, 4).bfloat16()
    memory.save({"w": tensor, "n": torch.tensor(5)})
    as_jax = memory.load(framework="jax")
    assert (as_jax["w"].dtype, bits(as_jax["w"]), as_jax["n"]) == (jnp.bfloat16, bits(tensor), 5)
    memory.save(as_jax)
    assert_same(memory.load(), as_jax)
    assert_same(memory.load(key="w", framework="torch"), tensor)
    assert_same(memory.load(key="w", into=torch.zeros(3, 4), dtype=jnp.float32), tensor.float())


def test_jax_never_narrows_a_value_unasked(memory):
    memory.save({"count": np.array([2**40]), "w": np.array([0.1])})
    for key in ("count", "w"):
        with pytest.raises(bw.DataError, match=f"{key}: JAX would change .*jax_enable_x64"):
            memory.load(key=key, framework="jax")
    assert memory.load(key="w", framework="jax", dtype="float32") == np.float32(0.1)


def test_jax_keys_weak_types_and_placement_survive(memory):
    Adam = namedtuple("Adam", "count mu")
    replicated = jax.device_put(jnp.arange(4.0), over_devices())
    keys = jax.random.split(jax.random.key(1, impl="rbg"))
    state = {"keys": keys, "lr": jnp.asarray(0.5), "adam": Adam(jnp.int32(2), replicated)}
    memory.save(state)
    for loaded in (memory.load(), memory.load(into=jax.eval_shape(lambda: state))):
        assert jax.random.bits(loaded["keys"][1]) == jax.random.bits(keys[1])
        assert (loaded["lr"] * jnp.ones(1, jnp.bfloat16)).dtype == jnp.bfloat16
        assert jax.jit(lambda adam: adam._replace(count=adam.count + 1))(loaded["adam"]).count == 3
    assert type(loaded["adam"]) is Adam
    split = jax.device_put(jnp.zeros(4), over_devices("x"))
    assert memory.load(key="adam.mu", into=split).sharding == split.sharding
    assert memory.load(key="keys", device="cpu:2").devices() == {jax.devices()[2]}
    with pytest.raises(bw.DataError, match="a PRNG key, and into has an array"):
        memory.load(key="keys", into=jax.random.key_data(keys))


def test_a_jax_array_can_be_donated_once_a_save_returns(memory):
    array = jnp.arange(100_000.0)
    memory.save(array, wait=False)
    jax.jit(lambda x: x + 1, donate_argnums=0)(array).block_until_ready()
    assert_same(memory.load(), jnp.arange(100_000.0))
    with pytest.raises(bw.DataError, match="donated"):
        memory.save(array)


def test_keras_weights_and_variables_come_back(memory):
    keras = pytest.importorskip("keras")

    def model():
        layers = [keras.layers.Dense(3, dtype="bfloat16"), keras.layers.Dropout(0.5)]
        made = keras.Sequential([keras.Input([2]), *layers, keras.layers.BatchNormalization()])
        made.compile("adam", "mse")
        made.optimizer.build(made.trainable_variables)
        return made

    def variables(model):
        return [model.variables, model.optimizer.variables, model.get_state_tree()]

    saved, first, second = model(), model(), model()
    saved.optimizer.iterations.assign(9)
    memory.save({"weights": saved.get_weights(), "variables": variables(saved)})
    first.set_weights(memory.load(key="weights"))
    assert_same(first.get_weights(), saved.get_weights())
    memory.load(key="variables.0", into=second.variables)
    memory.load(key="variables.1", into=second.optimizer.variables)
    assert_same([v.numpy() for v in second.variables], [v.numpy() for v in saved.variables])
    assert second.optimizer.iterations.numpy() == 9


def test_the_example_gets_both_resnets_back(tmp_path, capsys):
    runpy.run_path(Path(__file__).parents[2] / "examples/checkpoints.py")["main"](tmp_path)
    assert "pets, came back exactly. Of its 44.82 MB, 0.08 MB were new" in capsys.readouterr().out
