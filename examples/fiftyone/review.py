"""Sends predictions to FiftyOne, picks the wrong ones there, and saves them as a view."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import fiftyone as fo
from fiftyone import ViewField as F

import batchwell as bw


def send(view: bw.View, folder: str) -> fo.Dataset:
    """FiftyOne reads files, so the images go in `folder`. Each sample keeps its row's id."""
    view.select(["image"]).export(folder, format="folder")  # With no path, a file is named by id.
    files = {file.stem: file for file in Path(folder).iterdir()}
    rows = view.to_arrow(["_id", "label", "prediction"]).to_pylist()
    samples = fo.Dataset()
    samples.add_samples(
        fo.Sample(
            files[str(row["_id"])],
            row_id=row["_id"],
            ground_truth=fo.Classification(label=str(row["label"])),
            prediction=fo.Classification(label=str(row["prediction"])),
        )
        for row in rows
    )
    return samples


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("dataset", help="a dataset with the columns image, label and prediction")
parser.add_argument("--app", action="store_true", help="change the tag 'wrong' by hand in the App")
args = parser.parse_args()

ds = bw.open(args.dataset)
with TemporaryDirectory() as folder:
    samples = send(ds.filter("label is not None and prediction is not None"), folder)
    samples.evaluate_classifications("prediction", gt_field="ground_truth", eval_key="right")
    samples.match(~F("right")).tag_samples("wrong")
    if args.app:
        fo.launch_app(samples).wait()
    wrong = ds.by_id(samples.match_tags("wrong").values("row_id"))

ds.save_view("wrong", wrong, replace=True)
print(f"{len(wrong)} of {len(samples)} predictions are wrong. Saved them as the view 'wrong'.")
