"""Trains a small image classifier with PyTorch."""

import argparse

import torch
from torch import nn

import batchwell as bw
from batchwell import transforms as T
from batchwell.layers.torch import batches

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("dataset", help="a dataset with the columns image and label")
parser.add_argument("--epochs", type=int, default=5)
args = parser.parse_args()

ds = bw.open(args.dataset)
classes = int(ds["label"][:].max()) + 1
train, val = ds.split([0.8, 0.2])
columns, normalize = ("image", "label"), T.Normalize(mean=0.5, std=0.25)
augment = [T.RandomResizedCrop(64, scale=(0.5, 1)), T.RandomFlip(), normalize]
centre = [T.Resize(72), T.CenterCrop(64), normalize]
loader = bw.Loader(train, 32, shuffle=True, columns=columns, transforms=augment)
val_loader = bw.Loader(val, 32, columns=columns, transforms=centre)

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
model = nn.Sequential(
    nn.Conv2d(3, 16, 3, stride=2),
    nn.ReLU(),
    nn.Conv2d(16, 32, 3, stride=2),
    nn.ReLU(),
    nn.AdaptiveAvgPool2d(1),
    nn.Flatten(),
    nn.Linear(32, classes),
).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

for epoch in range(args.epochs):
    for images, labels in batches(loader, device=device, output=columns):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
    with torch.no_grad():
        right = sum(
            int((model(images).argmax(1) == labels).sum())
            for images, labels in batches(val_loader, device=device, output=columns)
        )
    print(f"epoch {epoch}: accuracy {right / len(val):.3f}")
print(loader.stats())
