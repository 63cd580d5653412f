"""Trains a small image classifier with Keras."""

import argparse

import keras

import batchwell as bw
from batchwell import transforms as T
from batchwell.layers.tensorflow import batches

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

keras.utils.set_random_seed(0)
model = keras.Sequential(
    [
        keras.layers.Conv2D(16, 3, strides=2, activation="relu"),
        keras.layers.Conv2D(32, 3, strides=2, activation="relu"),
        keras.layers.GlobalAveragePooling2D(),
        keras.layers.Dense(classes),
    ]
)
model.compile(
    keras.optimizers.Adam(0.01),
    keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    metrics=["accuracy"],
)


def report(epoch, logs):
    print(f"epoch {epoch}: accuracy {logs['val_accuracy']:.3f}")


model.fit(
    batches(loader, output=columns),
    validation_data=batches(val_loader, output=columns),
    epochs=args.epochs,
    shuffle=False,  # The loader shuffles.
    callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=report)],
    verbose=0,
)
print(loader.stats())
