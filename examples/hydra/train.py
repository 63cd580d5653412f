"""Builds the dataset, the loader and its transforms from the YAML in conf/, and trains."""

import logging

import hydra
import numpy as np
from hydra.utils import instantiate
from omegaconf import DictConfig
from sklearn.neural_network import MLPClassifier

log = logging.getLogger(__name__)


@hydra.main(config_path="conf", config_name="config", version_base="1.3")
def train(config: DictConfig) -> None:
    ds = instantiate(config.dataset)
    loader = instantiate(config.loader, ds)  # Every option is checked here.
    log.info("Training on version %d, in batches of %s", ds.version, loader.peek()["image"].shape)

    model, classes = MLPClassifier(random_state=0), np.unique(ds["label"][:])
    for epoch in range(config.epochs):
        for batch in loader:
            pixels = batch["image"].reshape(len(batch["image"]), -1)
            model.partial_fit(pixels, batch["label"], classes=classes)
        log.info("Epoch %d: loss %.4f", epoch, model.loss_)


if __name__ == "__main__":
    train()
