"""Saves a ResNet-18, gives it a new last layer, saves again, and gets both versions back exactly.

Usage: python examples/checkpoints.py [run.well]
"""

import copy
import sys
import tempfile

import torch
from torch import nn

import batchwell as bw


def convolution(inputs, outputs, size, stride=1):
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        first, second = convolution(inputs, outputs, 3, stride), convolution(outputs, outputs, 3)
        self.residual = nn.Sequential(first, nn.ReLU(), second)
        self.shortcut = nn.Identity() if stride == 1 else convolution(inputs, outputs, 1, stride)

    def forward(self, x):
        return (self.residual(x) + self.shortcut(x)).relu()


class ResNet(nn.Module):
    def __init__(self, classes):
        super().__init__()
        widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
        stem = [convolution(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
        self.body = nn.Sequential(*stem, *map(Block, widths, widths[1:]))
        self.fc = nn.Linear(512, classes)

    def forward(self, images):
        return self.fc(self.body(images).mean((2, 3)))


def main(location):
    run = bw.Checkpoints(location)
    pretrained = ResNet(classes=1000).eval()
    run.save({"model": pretrained.state_dict()}, tag="pretrained")

    tuned = copy.deepcopy(pretrained)
    tuned.fc = nn.Linear(512, 37)
    run.save({"model": tuned.state_dict()}, tag="pets", metrics={"classes": 37})

    images = torch.randn(2, 3, 64, 64)
    for tag, original in {"pretrained": pretrained, "pets": tuned}.items():
        model = ResNet(original.fc.out_features).eval()
        run.load(tag, key="model", into=model.state_dict())
        torch.testing.assert_close(model.state_dict(), original.state_dict(), rtol=0, atol=0)
        assert torch.equal(model(images), original(images))
        saved = run.info(tag)
        print(
            f"Version {saved.version}, {tag}, came back exactly. Of its "
            f"{saved.size_bytes / 1e6:.2f} MB, {saved.added_bytes / 1e6:.2f} MB were new."
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1] if sys.argv[1:] else f"{scratch}/run.well")
