"""Trains with Lightning. Stop it at any moment and run it again, and it goes on mid-epoch."""

import argparse
from typing import Any

import lightning as L
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn

import batchwell as bw
from batchwell import transforms as T
from batchwell.layers.torch import Batches, batches


class Classifier(L.LightningModule):
    def __init__(self, ds: bw.View) -> None:
        super().__init__()
        self.ds = ds
        self.net = nn.Sequential(
            nn.Conv2d(3, 32, 5, stride=2),
            nn.ReLU(),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(32, int(ds["label"][:].max()) + 1),
        )

    def train_dataloader(self) -> Batches:
        # Here the ranks have started, so "auto" finds them.
        columns = ("image", "label")
        augment = [T.RandomResizedCrop(64, scale=(0.5, 1)), T.RandomFlip(), T.Normalize(0.5, 0.25)]
        loader = bw.Loader(
            self.ds, 32, shuffle=True, columns=columns, transforms=augment, shard="auto"
        )
        # A DataLoader around this would hide its state from Lightning's checkpoints.
        return batches(loader, device=self.device, output=columns)

    def training_step(self, batch: Any) -> torch.Tensor:
        images, labels = batch
        return nn.functional.cross_entropy(self.net(images), labels)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.01)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("dataset", help="a dataset with the columns image and label")
parser.add_argument("checkpoints", help="a folder; a run that is there goes on")
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--save-every", type=int, default=10, help="steps")
args = parser.parse_args()

torch.manual_seed(0)
saver = ModelCheckpoint(args.checkpoints, every_n_train_steps=args.save_every, save_last=True)
trainer = L.Trainer(max_epochs=args.epochs, callbacks=[saver], logger=False)
trainer.fit(Classifier(bw.open(args.dataset)), ckpt_path="last")
