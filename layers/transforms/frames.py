"""Clips as planes. A part holds one value for each clip, and kernels see its frames as images."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwell.store.cells import Blobs, Bytes, Ints, starts_of
from batchwell.store.images.planes import LAYOUT, packed

CLIP = np.dtype([*LAYOUT.descr, ("frames", "i8"), ("step", "i8")])
"""The facts of a clip's frames, which are alike and start `step` apart. `size` covers them all."""


def are_clips(images: Blobs) -> bool:
    return bool(images.facts.dtype == CLIP)


def clips_of(frames: Blobs, counts: Ints) -> Blobs:
    """Clips of `counts` frames each."""
    bounds = starts_of(counts)
    firsts, facts = frames.take(bounds[:-1]), np.empty(len(counts), CLIP)
    for name in LAYOUT.fields or ():
        facts[name] = firsts.facts[name]
    reach = frames.starts[bounds[1:] - 1] - firsts.starts
    facts["frames"], facts["step"] = counts, reach // np.maximum(counts - 1, 1)
    facts["size"] += reach
    return Blobs(frames.data, firsts.starts, facts)


def adopted(batch: Bytes) -> Blobs:
    """The images of a contiguous (N, C, H, W), or the clips of (N, T, C, H, W), with no copy."""
    frames = batch.reshape(-1, *batch.shape[-3:])
    starts, facts, _ = packed(np.full((len(frames), 2), frames.shape[2:]), frames.shape[1])
    images = Blobs(batch.reshape(-1), starts, facts)
    return images if batch.ndim == 4 else clips_of(images, np.full(len(batch), batch.shape[1]))


def frames_of(images: Blobs) -> Blobs:
    """The frames of all the clips, in turn. Images stand for themselves."""
    if not are_clips(images):
        return images
    facts = np.empty(images.facts["frames"].sum(), LAYOUT)
    for name in LAYOUT.fields or ():
        facts[name] = per_frame(images.facts[name], images)
    facts["size"] = facts["channels"] * facts["plane"]
    return Blobs(images.data, places(images.starts, images.facts["step"], images), facts)


def regrouped(frames: Blobs, like: Blobs) -> Blobs:
    """Undoes `frames_of(like)`."""
    return clips_of(frames, like.facts["frames"]) if are_clips(like) else frames


def per_frame(values: NDArray[Any], images: Blobs, axis: int = 0) -> NDArray[Any]:
    """Each sample's value, once for each of its frames."""
    return values.repeat(images.facts["frames"], axis) if are_clips(images) else values


def places(firsts: Ints, steps: Ints | int, images: Blobs) -> Ints:
    """Where every frame lies, from each sample's first place and its step."""
    if not are_clips(images):
        return firsts
    bounds = starts_of(images.facts["frames"])
    numbers = np.arange(bounds[-1]) - per_frame(bounds[:-1], images)
    found: Ints = numbers * per_frame(np.full_like(firsts, steps), images)
    found += per_frame(firsts, images)
    return found
