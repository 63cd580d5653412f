"""Writes down the version to train on, in a file that changes only when the version does."""

import json
from pathlib import Path

from dvc.api import params_show

import batchwell as bw

params = params_show("params.yaml")
(latest,) = bw.open(params["dataset"], params["branch"]).log(1)
# The time tells apart a dataset that was deleted and made again, with the same numbers.
pin = {"location": params["dataset"], "version": latest.version, "time": latest.time.isoformat()}
Path("dataset.json").write_text(json.dumps(pin) + "\n")
