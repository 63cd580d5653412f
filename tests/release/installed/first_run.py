"""A newcomer's first program, for an environment with no extras. It prints what it saw as JSON.

python first_run.py PHOTOS DEST
"""

import hashlib
import json
import sys

from numba.core import event

import batchwell as bw
from batchwell import transforms as T


def main(photos, dest):
    recipe = [T.RandomResizedCrop(32), T.RandomFlip(), T.Normalize(0.45, 0.22)]
    labels, digest = [], hashlib.sha256()
    with event.install_recorder("numba:compile") as compilations:
        dataset = bw.ingest(photos, dest)
        for batch in bw.Loader(dataset, 8, shuffle=True, transforms=recipe):
            labels += batch["label"].tolist()
            digest.update(batch["image"].tobytes())
    compiled = {one.data["dispatcher"].__name__ for _, one in compilations.buffer}
    return {
        "package": bw.__file__,
        "labels": sorted(labels),
        "pixels": digest.hexdigest(),
        "compiled": sorted(compiled),
    }


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
