import os
import pickle
import shutil

import numpy as np
import pytest
from sources.samples import facts, folder

import batchwell as bw


def test_classes_and_rows_are_sorted(tmp_path):
    view = bw.source(folder(tmp_path, "dog/b.jpg", "dog/a.jpg", "cat/z.png"))
    assert list(view.schema) == ["image", "label", "path"]
    assert view.schema["label"] == bw.Label(["cat", "dog"], grow=True)
    assert facts(view)["path"] == ["cat/z.png", "dog/a.jpg", "dog/b.jpg"]
    assert facts(view)["label"] == [0, 1, 1]
    assert view.source.read("image", np.array([2])) == [str(tmp_path / "dog/b.jpg")]
    assert view["image"].raw(1) == (tmp_path / "dog/a.jpg").read_bytes()
    assert view[0]["image"].shape == (16, 24, 3)


def test_upper_case_suffixes_count_and_litter_does_not(tmp_path):
    litter = ["cat/._a.jpg", ".cache/a.jpg", "__MACOSX/cat/a.jpg", "cat/@eaDir/a.jpg/thumb.jpg"]
    notes = ["cat/Thumbs.db", "cat/notes.txt", "README.md", "docs/about.pdf", "cat/jpg"]
    view = bw.source(folder(tmp_path, "cat/a.JPG", "cat/b.Jpeg", *litter, *notes))
    assert facts(view) == {"label": [0, 0], "path": ["cat/a.JPG", "cat/b.Jpeg"], "classes": ["cat"]}


def test_splits_share_one_numbering(tmp_path):
    folder(tmp_path, "train/cat/a.jpg", "train/dog/b.jpg", "Val/dog/c.jpg", "test/ant/d.jpg")
    assert facts(bw.source(tmp_path)) == {
        "path": ["Val/dog/c.jpg", "test/ant/d.jpg", "train/cat/a.jpg", "train/dog/b.jpg"],
        "split": ["Val", "test", "train", "train"],
        "label": [2, 0, 1, 2],
        "classes": ["ant", "cat", "dog"],
    }


def test_train_among_other_folders_is_a_class(tmp_path):
    view = bw.source(folder(tmp_path, "bus/a.jpg", "train/b.jpg"))
    assert list(view.schema) == ["image", "label", "path"]
    assert facts(view)["classes"] == ["bus", "train"]


def test_splits_beside_another_folder_need_classes(tmp_path):
    folder(tmp_path, "train/a.jpg", "test/b.jpg", "extra/c.jpg")
    with pytest.raises(bw.DataError, match=r"splits test, train, and also images in .*extra"):
        bw.source(tmp_path)
    assert facts(bw.source(tmp_path, classes=["train", "test", "extra"]))["label"] == [2, 1, 0]


def test_a_folder_without_classes_has_no_labels(tmp_path):
    flat = folder(tmp_path / "flat", "b.jpg", "a.jpg")
    assert facts(bw.source(flat)) == {"path": ["a.jpg", "b.jpg"]}
    splits = folder(tmp_path / "splits", "train/a.jpg", "val/b.jpg")
    assert facts(bw.source(splits))["split"] == ["train", "val"]
    assert "label" not in bw.source(splits).schema
    with pytest.raises(bw.OptionError, match="no class folders"):
        bw.source(flat, classes=["cat"])


@pytest.mark.parametrize("names", [("cat/a.jpg", "x.jpg"), ("train/cat/a.jpg", "test/x.jpg")])
def test_an_image_outside_the_classes_is_named(tmp_path, names):
    with pytest.raises(bw.DataError, match=r"x\.jpg is in no class folder"):
        bw.source(folder(tmp_path, *names))


def test_deeper_folders_belong_to_their_class(tmp_path):
    view = bw.source(folder(tmp_path, "cat/2020/may/a.jpg", "dog/old.jpg/b.jpg"))
    assert facts(view) == {
        "path": ["cat/2020/may/a.jpg", "dog/old.jpg/b.jpg"],
        "label": [0, 1],
        "classes": ["cat", "dog"],
    }


@pytest.mark.parametrize("split", ["", "val/"])
def test_an_empty_class_keeps_its_number(tmp_path, split):
    folder(tmp_path, f"{split}ant/", f"{split}bee/.DS_Store", f"{split}cat/a.jpg", "logs/old/")
    found = facts(bw.source(tmp_path))
    assert (found["classes"], found["label"]) == (["ant", "bee", "cat"], [2])


def test_classes_fix_the_numbering(tmp_path):
    folder(tmp_path, "cat/a.jpg", "dog/b.jpg")
    view = bw.source(tmp_path, classes=["dog", "fox", "cat"])
    assert view.schema["label"] == bw.Label(["dog", "fox", "cat"], grow=False)
    assert facts(view)["label"] == [2, 0]
    with pytest.raises(bw.DataError, match=r"'dog' .* not one of classes. Did you mean 'dogs'"):
        bw.source(tmp_path, classes=["cat", "dogs"])


@pytest.mark.parametrize("classes", ["cat", [], ["cat", "cat"], [0]])
def test_bad_classes_are_refused(tmp_path, classes):
    with pytest.raises(bw.OptionError, match=r"(?i)class"):
        bw.source(folder(tmp_path, "cat/a.jpg"), classes=classes)


def test_links_are_followed_and_loops_are_not(tmp_path):
    root = folder(tmp_path / "root", "cat/a.jpg")
    elsewhere = folder(tmp_path / "elsewhere", "b.jpg")
    (root / "dog").symlink_to(elsewhere)
    (root / "cat/c.jpg").symlink_to(elsewhere / "b.jpg")
    (root / "cat/here").symlink_to(".")
    (root / "cat/above").symlink_to(tmp_path)
    (elsewhere / "back").symlink_to(root)
    assert facts(bw.source(root))["path"] == ["cat/a.jpg", "cat/c.jpg", "dog/b.jpg"]


@pytest.mark.parametrize("target", ["unmounted", "dog"])
def test_a_class_that_links_to_nothing_is_refused(tmp_path, target):
    (folder(tmp_path, "cat/a.jpg") / "dog").symlink_to(target)
    with pytest.raises(bw.DataError, match="dog is a link to nothing"):
        bw.source(tmp_path)


def test_a_name_that_is_not_utf_8_survives(tmp_path):
    name = os.fsdecode(b"caf\xe9/a.jpg")
    dataset = bw.ingest(folder(tmp_path / "in", name), tmp_path / "out")
    assert dataset[0]["path"] == name
    assert dataset["image"].raw(0) == (tmp_path / "in" / name).read_bytes()


def test_identity_follows_the_rows_and_not_the_place(tmp_path):
    root = folder(tmp_path / "one", "cat/a.jpg", "dog/b.jpg")
    copy = shutil.copytree(root, tmp_path / "two")
    identity = bw.source(root).source.identity
    assert bw.source(copy).source.identity == identity
    assert bw.source(copy, classes=["dog", "cat"]).source.identity != identity
    (copy / "dog/b.jpg").rename(copy / "dog/c.jpg")
    assert bw.source(copy).source.identity != identity


def test_a_pickled_source_reads_the_same_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    view = bw.source(folder(tmp_path / "in", "cat/a.jpg", "dog/b.jpg").name)
    monkeypatch.chdir(tmp_path / "in")
    copy = pickle.loads(pickle.dumps(view))
    assert facts(copy) == facts(view)
    assert copy["image"].raw(1) == (tmp_path / "in/dog/b.jpg").read_bytes()


def test_what_is_no_folder_of_images_is_named(tmp_path):
    folder(tmp_path, "notes.txt")
    with pytest.raises(bw.NotFoundError, match="no images in"):
        bw.source(tmp_path)
    with pytest.raises(bw.NotFoundError, match=r"no folder or dataset at .*gone"):
        bw.source(tmp_path / "gone")
    with pytest.raises(bw.OptionError, match=r"notes\.txt is a file"):
        bw.source(tmp_path / "notes.txt")
