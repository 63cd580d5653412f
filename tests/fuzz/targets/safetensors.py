"""The header of a safetensors file. What both readers take, they must read alike."""

import json

import numpy as np
import safetensors.numpy
from fuzz.mutations import changed, mutated

import batchwell as bw


def prepare(folder):
    tensors = {
        "a": np.arange(6.0).reshape(2, 3),
        "b": np.array(7, "i2"),
        "c": np.ones((0, 3), "u1"),
    }
    original, path = safetensors.numpy.save(tensors, {"note": "x"}), folder / "file"
    end = 8 + int.from_bytes(original[:8], "little")

    def case(rng):
        if rng.random() < 0.3:
            file = mutated(rng, original, 0, end)
        else:
            header = json.dumps(changed(rng, json.loads(original[8:end]))).encode()
            file = len(header).to_bytes(8, "little") + header + original[end:]
        path.write_bytes(file)
        run = bw.Checkpoints("memory://")
        run.import_safetensors(path)
        ours = run.load(framework="numpy")
        try:
            theirs = safetensors.numpy.load(file)
        except safetensors.SafetensorError:
            return "only ours reads it"
        assert described(ours) == described(theirs)
        return "equal"

    return case


def described(tensors):
    return {name: (array.dtype, array.shape, array.tobytes()) for name, array in tensors.items()}
