"""A dataset's life, from its first photos to a merge: python examples/pets.py PHOTOS DEST

PHOTOS has a folder for each class. examples/make_photos.py makes one.
"""

import sys

import batchwell as bw

photos, dest = sys.argv[1:]

ds = bw.ingest(photos, dest)
ds.tag("as-collected")
names = ds.schema["label"].names
print(f"Ingested {len(ds)} photos of {', '.join(names)}.")

with ds.write("Fix a label") as w:
    w.update(0, {"label": names[1]})
print(f"{len(ds.filter(f'label == {names[1]!r}'))} are now {names[1]}.")

# Someone cleans up on a branch, while main goes on.
cleanup = ds.branch("cleanup")
with cleanup.write("Drop the last photo, and mark the rest") as w:
    w.delete(-1)
    w.add_column("reviewed", bw.Array(bool), [True] * len(cleanup))
with ds.write("Fix another label") as w:
    w.update(1, {"label": names[1]})

ds.merge("cleanup")
changes = ds.diff("as-collected")
print(f"Relabelled ids {changes.changed['label']}, and removed {changes.removed}.")
for line in ds.log():
    print(f"{line.version:>3}  {line.branch:<8} {line.message}")

first = bw.open(dest, "as-collected")
label = names[first[0]["label"]]
print(f"Version {first.version} still has {len(first)} photos, and its first is of {label}.")
