"""Trains a small image classifier with JAX."""

import argparse

import jax
from jax.example_libraries import optimizers, stax

import batchwell as bw
from batchwell import transforms as T
from batchwell.layers.jax import batches

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("dataset", help="a dataset with the columns image and label")
parser.add_argument("--epochs", type=int, default=5)
args = parser.parse_args()

ds = bw.open(args.dataset)
classes = int(ds["label"][:].max()) + 1
train, val = ds.split([0.8, 0.2])
columns, normalize = ("image", "label"), T.Normalize(mean=0.5, std=0.25)
augment = [T.RandomResizedCrop(64, scale=(0.5, 1)), T.RandomFlip(), normalize]
centre = [T.Resize(72), T.CenterCrop(64), normalize]
loader = bw.Loader(train, 32, shuffle=True, columns=columns, transforms=augment)
val_loader = bw.Loader(val, 32, columns=columns, transforms=centre)

initialize, model = stax.serial(
    stax.Conv(16, (3, 3), strides=(2, 2)),
    stax.Relu,
    stax.Conv(32, (3, 3), strides=(2, 2)),
    stax.Relu,
    (lambda key, shape: ((shape[0], shape[3]), ()), lambda params, x, rng: x.mean((1, 2))),
    stax.Dense(classes),
    stax.LogSoftmax,
)
start, update, params_of = optimizers.adam(0.01)
state = start(initialize(jax.random.key(0), (-1, 64, 64, 3))[1])


def loss(params, images, labels):
    return -(model(params, images) * jax.nn.one_hot(labels, classes)).sum(1).mean()


@jax.jit
def train_step(step, state, images, labels):
    return step + 1, update(step, jax.grad(loss)(params_of(state), images, labels), state)


@jax.jit
def count_right(state, images, labels):
    return (model(params_of(state), images).argmax(1) == labels).sum()


step = 0
for epoch in range(args.epochs):
    for images, labels in batches(loader, output=columns):
        step, state = train_step(step, state, images, labels)
    right = sum(count_right(state, *batch) for batch in batches(val_loader, output=columns))
    print(f"epoch {epoch}: accuracy {right / len(val):.3f}")
print(loader.stats())
