"""The manual's blocks that need torchvision."""

from docs.running import run_page


def test_the_wrapped_pipeline_gives_floats(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images = run_page("pipelines", "recipes")["loader"].peek()["image"]
    assert (images.dtype, images.shape[1:]) == ("float32", (224, 224, 3))
