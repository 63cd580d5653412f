"""Keeps a generated drive in one dataset, and trains on a part: python examples/driving.py DEST"""

import io
import sys
from datetime import UTC, datetime, timedelta

import av
import numpy as np

import batchwell as bw
from batchwell import transforms as T

HEIGHT, WIDTH, FRAMES = 96, 160, 12
LOOKS = {"car": ((30, 16), (200, 60, 50)), "pedestrian": ((7, 20), (240, 210, 80))}
SCHEMA = {
    "time": bw.Timestamp(),
    "gps": bw.Array("float64", (2,)),
    "camera": bw.Video(),
    "keyframe": bw.Image(),
    "mask": bw.Mask(),
    "boxes": bw.Boxes(list(LOOKS)),
    "lidar": bw.Points(4),
    "caption": bw.Text(),
    "weather": bw.Json(),
}


def scene(number, rng):
    """One second of the drive, as a row."""
    image, mask = np.full((HEIGHT, WIDTH, 3), 90, np.uint8), np.zeros((HEIGHT, WIDTH), np.uint8)
    image[: HEIGHT // 2] = 130, 180, 230
    labels, boxes = rng.choice(list(LOOKS), rng.integers(4)).tolist(), []
    for label in labels:
        (width, height), colour = LOOKS[label]
        x, y = rng.integers([0, HEIGHT // 2], [WIDTH - width, HEIGHT - height])
        image[y : y + height, x : x + width] = colour
        mask[y : y + height, x : x + width] = 1 + list(LOOKS).index(label)
        boxes.append([x, y, x + width, y + height])
    return {
        "time": datetime(2024, 5, 1, 8, tzinfo=UTC) + timedelta(seconds=number),
        "gps": [48.1351 + number * 1e-4, 11.5820 + number * 2e-4],
        "camera": filmed(image),
        "keyframe": image,
        "mask": mask,
        "boxes": {"boxes": boxes, "labels": labels},
        "lidar": rng.normal(0, 20, (rng.integers(500, 1000), 4)),
        "caption": f"A road with {' and '.join(labels) or 'nobody'}.",
        "weather": {"rain": bool(rng.random() < 0.2)},
    }


def filmed(image):
    file = io.BytesIO()
    with av.open(file, "w", "mp4") as video:
        stream = video.add_stream("libx264", FRAMES, width=WIDTH, height=HEIGHT)
        for shift in range(FRAMES):
            video.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(image, -shift, 1))))
        video.mux(stream.encode())
    return file.getvalue()


ds, rng = bw.create(sys.argv[1], SCHEMA), np.random.default_rng(0)
with ds.write("Record a drive") as w:
    for number in range(100):
        w.append(scene(number, rng))

# A degree of latitude is 111 km, and here one of longitude is 74 km.
near = "((gps[0] - 48.1400) * 111_000) ** 2 + ((gps[1] - 11.5920) * 74_000) ** 2 < 300 ** 2"
crossing = ds.filter(f"'pedestrian' in boxes and {near}")
print(f"{len(crossing)} of {len(ds)} scenes have a pedestrian within 300 m.")
print(f"At {crossing[0]['time']}: {crossing[0]['caption']}")

# Only the columns that a loader names are read. A crop moves image, mask and boxes together.
crop = [T.RandomResizedCrop(64, scale=(0.5, 1)), T.RandomFlip()]
for batch in bw.Loader(crossing, 8, columns=["keyframe", "mask", "boxes"], transforms=crop):
    print(batch["keyframe"].shape, batch["mask"].shape, [len(b["boxes"]) for b in batch["boxes"]])

clips = [T.RandomClip(4, stride=2)]
for batch in bw.Loader(
    crossing, 8, columns=["camera", "lidar", "gps"], transforms=clips, padded=["lidar"]
):
    print(batch["camera"].shape, batch["lidar"].shape, batch["gps"].shape)
