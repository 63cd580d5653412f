"""The manual's blocks that need Hugging Face's `datasets`, offline."""

import os

from docs.running import run_page
from docs.stand_ins import PETS

os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")


def test_an_image_folder_is_ingested_with_its_classes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    ds = run_page("tables", "huggingface")["ds"]
    assert (len(ds), ds.schema["label"].names) == (len(PETS), ["cat", "dog"])
