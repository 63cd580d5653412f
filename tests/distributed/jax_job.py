"""One of two JAX processes with two devices each. Arguments: dataset, coordinator, rank."""

import json
import sys

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import batchwell as bw
from batchwell.layers.jax import _Arrays, batches

path, address, rank = sys.argv[1:]
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_cpu_collectives_implementation", None)  # Loading needs none.
jax.distributed.initialize(
    address, 2, int(rank), cluster_detection_method="deactivate", coordinator_bind_address=address
)
ds, mesh = bw.open(path), Mesh(jax.devices(), "data")
split, whole = NamedSharding(mesh, PartitionSpec("data")), NamedSharding(mesh, PartitionSpec())


def local(array):
    return np.concatenate([shard.data for shard in array.addressable_shards]).ravel()


def refusal(data, shard, sharding):
    try:
        batches(bw.Loader(data, 6, shard=shard), sharding=sharding)
    except bw.OptionError as error:
        return str(error)


loader = bw.Loader(ds, 6, shuffle=True, columns=["_id"], shard="auto", last="pad")
epoch = list(batches(loader, sharding=split))
delivery = _Arrays(jax.local_devices()[0], split, False, ())
receive = delivery.receiver({"image": np.float32([[1] * 3, [2] * 3])})
images = receive(delivery.send({"image": np.full((2, 1, 1, 3), 3, np.uint8)}))["image"]
found = {
    "rows": [int(row) for b in epoch for row in local(b["_id"])[local(b["_valid"])]],
    "shapes": [batch["_id"].shape for batch in epoch],
    "refused": [
        refusal(ds, (0, 1), split),
        refusal(ds, "auto", whole),
        refusal(ds[:199], "auto", split),
    ],
    "normalized": [images.shape, local(images).tolist()],
}
print(json.dumps(found))
