"""Trains on the pinned version, even if the dataset has moved on since."""

import json
from pathlib import Path

import numpy as np
from dvc.api import params_show
from sklearn.linear_model import SGDClassifier

import batchwell as bw
from batchwell import transforms as T

pin = json.loads(Path("dataset.json").read_text())
ds = bw.open(pin["location"], pin["version"])
transforms = [T.Resize((16, 16)), T.Normalize(0.5, 0.25)]
loader = bw.Loader(ds, 32, shuffle=True, columns=["image", "label"], transforms=transforms)

model, classes = SGDClassifier(random_state=0), np.unique(ds["label"][:])
for _ in range(params_show("params.yaml")["epochs"]):
    for batch in loader:
        model.partial_fit(batch["image"].reshape(len(batch["image"]), -1), batch["label"], classes)

np.save("weights.npy", np.c_[model.coef_, model.intercept_])
Path("metrics.json").write_text(json.dumps({"version": ds.version, "rows": len(ds)}) + "\n")
