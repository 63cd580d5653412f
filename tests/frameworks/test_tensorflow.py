import keras
import numpy as np
import pytest
import tensorflow as tf
from frameworks.adapters import ids

import batchwell as bw
from batchwell import transforms as T
from batchwell.layers.engine.delivery import Delivery
from batchwell.layers.tensorflow import batches

pytestmark = pytest.mark.filterwarnings("error:Your input ran out of data")
XY = ("_id", "label")


def numbered(ds, batch_size=8, **options):
    return bw.Loader(ds, batch_size, **{"shuffle": True, "columns": XY} | options)


class Recorder(keras.Model):
    """Notes the ids and the weights that each epoch's steps were given."""

    def __init__(self):
        super().__init__()
        self.dense = keras.layers.Dense(3)
        self.compile("sgd", keras.losses.SparseCategoricalCrossentropy(True), jit_compile=False)

    def call(self, rows):
        return self.dense(tf.cast(rows[:, None], tf.float32) / 42)

    def train_step(self, data):
        tf.numpy_function(lambda *data: self.note(data), [data[0], *data[2:]], [])
        return super().train_step(data)

    def epochs_of(self, dataset, *callbacks, **options):
        epochs = []
        self.note = lambda data: epochs[-1].extend(np.stack(data, -1).squeeze().tolist())
        begin = keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: epochs.append([]))
        self.fit(dataset, callbacks=[begin, *callbacks], shuffle=False, verbose=0, **options)
        return epochs


def test_shapes_and_cardinality_are_known(ds):
    options = {"transforms": [T.Resize((10, 12))]}
    dataset = batches(bw.Loader(ds, 8, last="drop", **options))
    assert len(dataset) == 5
    assert dataset.element_spec == {
        "image": tf.TensorSpec((8, 10, 12, 3), tf.uint8),
        "label": tf.TensorSpec((8,), tf.int64),
        "vector": tf.TensorSpec((8, 2), tf.float32),
        "points": tf.RaggedTensorSpec((8, None, 2), tf.int16, 1),
        "caption": tf.TensorSpec((8,), tf.string),
    }
    images = batches(bw.Loader(ds, 8, ragged=["image"]), output="image")
    assert images.element_spec == tf.RaggedTensorSpec((None, None, None, 3), tf.uint8, 2)
    assert batches(numbered(ds, last="endless")).cardinality() == tf.data.INFINITE_CARDINALITY


@pytest.mark.parametrize(("batch_size", "prefetch"), [(8, False), (8, True), (42, False)])
def test_fit_reads_one_epoch_after_another(ds, batch_size, prefetch):
    loader, reference, states = numbered(ds, batch_size), numbered(ds, batch_size), []
    dataset, model = batches(loader, output=XY), Recorder()
    save = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: states.append(loader.state_dict())
    )
    val = batches(numbered(ds[:10], shuffle=False), output=XY)
    found = model.epochs_of(
        dataset.prefetch(4) if prefetch else dataset, save, epochs=3, validation_data=val
    )
    assert found == [ids(reference) for _ in range(3)]
    assert [(state["epoch"], state["position"]) for state in states] == [(1, 0), (2, 0), (3, 0)]
    assert len(model.history.history["val_loss"]) == 3


def test_fit_takes_class_weights(ds):
    reference, weights = numbered(ds), {0: 1.0, 1: 2.0, 2: 0.5}
    found = Recorder().epochs_of(batches(numbered(ds), output=XY), epochs=2, class_weight=weights)
    assert found == [[[row, weights[row // 14]] for row in ids(reference)] for _ in range(2)]


@pytest.mark.parametrize("prefetch", [False, True])
def test_fit_resumes_in_the_middle_of_an_epoch(ds, prefetch):
    def save(batch, logs):
        steps = int(model.optimizer.iterations)
        states[steps] = loader.state_dict(steps=steps if prefetch else None)

    def dataset(loader):
        return batches(loader, output=XY).prefetch(3) if prefetch else batches(loader, output=XY)

    loader, resumed, model, states = numbered(ds), numbered(ds), Recorder(), {}
    saver = keras.callbacks.LambdaCallback(on_train_batch_end=save)
    whole = model.epochs_of(dataset(loader), saver, epochs=4)
    resumed.load_state_dict(states[8])
    rest = Recorder().epochs_of(dataset(resumed), epochs=4, initial_epoch=resumed.epoch)
    assert rest == [whole[1][16:], *whole[2:]]


def test_fit_under_a_strategy_resumes_from_a_callback(ds):
    loader, reference = numbered(ds), numbered(ds)
    state = reference.state_dict(steps=2)
    with tf.distribute.MirroredStrategy(["CPU:0"]).scope():
        model = Recorder()
    resume = keras.callbacks.LambdaCallback(on_train_begin=lambda _: loader.load_state_dict(state))
    found = model.epochs_of(batches(loader, output=XY), resume, epochs=3)
    assert found == [ids(reference)[16:], ids(reference), ids(reference)]


def test_fit_takes_steps_per_epoch_from_a_repeated_dataset(ds):
    reference, dataset = numbered(ds), batches(numbered(ds), output=XY).repeat()
    found = Recorder().epochs_of(dataset, epochs=3, steps_per_epoch=4)
    assert [row for epoch in found for row in epoch] == ids(reference) + ids(reference)


def test_predict_and_evaluate_match_arrays(ds):
    model, loader = Recorder(), numbered(ds, shuffle=False)
    rows, labels = np.arange(42), ds["label"][:]
    np.testing.assert_allclose(
        model.predict(batches(loader, output="_id"), verbose=0), model(rows), atol=1e-6
    )
    expected = model.evaluate(rows, labels, batch_size=42, verbose=0)
    assert model.evaluate(batches(loader, output=XY), verbose=0) == pytest.approx(expected)
    padded = batches(numbered(ds, last="pad"), output=(*XY, "_valid"))
    model.compile(loss=keras.losses.SparseCategoricalCrossentropy(True), weighted_metrics=["acc"])
    right = np.mean(np.argmax(model(rows), 1) == labels)
    assert model.evaluate(padded, verbose=0)[1] == pytest.approx(right)


def test_keras_takes_text_and_ragged_columns(ds):
    class Counter(keras.Model):
        def call(self, inputs):
            text, points = inputs
            return tf.strings.length(text), tf.reduce_sum(tf.cast(points, tf.int32), [1, 2])

    model = Counter()
    model.compile(jit_compile=False)
    loader = bw.Loader(ds, 8, columns=["caption", "points"])
    lengths, sums = model.predict(batches(loader, output=[("caption", "points")]), verbose=0)
    assert lengths.tolist() == [len(caption.encode()) for caption in ds["caption"]]
    assert sums.tolist() == [points.sum() for points in ds["points"]]


def test_it_composes_with_tf_data(ds):
    reference = numbered(ds)
    dataset = batches(numbered(ds), output=XY).map(lambda rows, _: -rows)
    found = dataset.unbatch().repeat(2).prefetch(2).as_numpy_iterator()
    assert [-row for row in found] == ids(reference) + ids(reference)


def test_repeat_goes_on_from_a_state_with_nothing_left_of_its_epoch(ds):
    loader, resumed = numbered(ds), numbered(ds)
    for _ in loader:
        resumed.load_state_dict(loader.state_dict())
    assert ids(batches(resumed).repeat().take(6)) == ids(loader)


def test_a_tensor_is_the_engines_own_buffer(ds, monkeypatch):
    def allocate(self, size):
        buffers.append(original(self, size))
        return buffers[-1]

    buffers, original = [], Delivery.allocate
    monkeypatch.setattr(Delivery, "allocate", allocate)
    images = next(iter(batches(bw.Loader(ds, 8, transforms=[T.Resize((64, 64))]), output="image")))
    assert any(np.shares_memory(np.asarray(memoryview(images)), buffer) for buffer in buffers)


def test_a_functions_ragged_column_may_vary_on_every_axis(ds):
    def grid(sample, rng):
        return {"grid": np.ones((sample["_id"] % 3, sample["_id"] // 8), np.int32), "odd": {}}

    loader = numbered(ds, shuffle=False, transforms=[grid], ragged=["grid"])
    found = [rows for batch in batches(loader, output="grid") for rows in batch.to_list()]
    assert found == [[[1] * (row // 8)] * (row % 3) for row in range(42)]
    turned = bw.Loader(ds, 8, transforms=[lambda sample, rng: {"points": sample["points"].T}])
    assert next(iter(batches(turned, output="points"))).to_list()[1] == [[1], [1]]
    with pytest.raises(bw.DataError, match=r"'odd' .* cannot be a tensor"):
        batches(loader)
