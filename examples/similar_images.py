"""Finds photos that look alike, with DINOv2: python examples/similar_images.py PHOTOS DEST

It needs transformers, and batchwell's extras torch and search. Run again, it embeds only new rows.
"""

import sys
from pathlib import Path

import torch
from transformers import AutoModel

import batchwell as bw
from batchwell import transforms as T

MODEL = "facebook/dinov2-small"
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

photos, dest = sys.argv[1:]
model = AutoModel.from_pretrained(MODEL).eval()


@torch.inference_mode()
def embed(batch):
    return model(torch.from_numpy(batch["image"]).permute(0, 3, 1, 2)).pooler_output


ds = bw.open(dest) if Path(dest).exists() else bw.ingest(photos, dest)
done = ds.derive(
    "embedding",
    embed,
    inputs=["image"],
    type=bw.Embedding(model.config.hidden_size),
    version=MODEL,
    transforms=[T.Resize(256, interpolation="bicubic"), T.CenterCrop(224), T.Normalize(MEAN, STD)],
    batch_size=16,
)
ds.create_index("embedding", metric="cosine")
print(f"Embedded {done} of {len(ds)} photos.")

queries = ds[:: max(len(ds) // 5, 1)]
for path, hits in zip(
    queries["path"], ds.search("embedding", queries["embedding"][:], k=4), strict=True
):
    print(path)
    for near, distance in zip(hits["path"][1:], hits.distances[1:], strict=True):
        print(f"  {distance:.2f}  {near}")
