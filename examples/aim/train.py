"""Tracks the loss and the loader's stats in Aim, on a run that names the dataset's version."""

import argparse

import numpy as np
from aim import Run
from sklearn.neural_network import MLPClassifier

import batchwell as bw
from batchwell import transforms as T

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("dataset", help="a dataset with the columns image and label")
parser.add_argument("--epochs", type=int, default=5)
args = parser.parse_args()

ds = bw.open(args.dataset)
transforms = [T.Resize((16, 16)), T.RandomFlip(), T.Normalize(0.5, 0.25)]
loader = bw.Loader(ds, 32, shuffle=True, columns=["image", "label"], transforms=transforms)
model, classes = MLPClassifier(random_state=0), np.unique(ds["label"][:])

run = Run(experiment="batchwell")
run["dataset"] = {"location": ds.location, "version": ds.version, "rows": len(ds)}

for epoch in range(args.epochs):
    for batch in loader:
        pixels = batch["image"].reshape(len(batch["image"]), -1)
        model.partial_fit(pixels, batch["label"], classes=classes)
        run.track(float(model.loss_), "loss", epoch=epoch)
    stats = loader.stats()  # Totals since the loader was made.
    speed = {"rows": stats.rows, "rows_per_s": stats.rows_per_s, "waited_share": stats.waited_share}
    stages = {f"{stage}_s": seconds for stage, seconds in stats.stage_s.items()}
    run.track(speed | stages, epoch=epoch, context={"of": "loader"})

run.close()
print(run.hash)
