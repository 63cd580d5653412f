"""The table in a notebook, and a loader's preview."""

import base64
import io
from html.parser import HTMLParser

import numpy as np
import pytest
from multimodal import recordings
from PIL import Image, ImageColor
from sources.samples import folder
from viewer.pets import MARKUP, pets

import batchwell as bw
from batchwell import transforms as T
from batchwell.layers.preview import preview
from batchwell.store.display.overlays import PALETTE

NORMALIZE = T.Normalize([0.5, 0.4, 0.3], [0.2, 0.3, 0.4])
GAP = 6


@pytest.fixture(scope="module")
def ds():
    return pets("memory://display-pets")


class Parsed(HTMLParser):
    def __init__(self, view):
        super().__init__()
        self.tags, self.texts, self.images = [], [], []
        self.feed(view._repr_html_().encode().decode())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        if tag == "img":
            data = base64.b64decode(dict(attributes)["src"].partition("base64,")[2])
            self.images.append(Image.open(io.BytesIO(data)))

    def handle_data(self, data):
        self.texts.append(data)


def extent(image, colour):
    """The left, top, right and bottom of all that has this colour."""
    return Image.fromarray((np.asarray(image) == ImageColor.getrgb(colour)).all(2)).getbbox()


def test_a_notebook_shows_ten_rows_with_thumbnails_and_users_text_as_text(ds):
    table = Parsed(ds)
    assert (table.tags.count("tr"), len(table.images)) == (11, 20)
    assert {MARKUP, f"<b>{MARKUP}", "dog (1)"} <= set(table.texts)
    assert "b" not in table.tags
    assert table.texts[-1] == "First 10 of 12 rows, 7 columns, version 3 of memory://display-pets"
    assert table.images[0].size == (256, 128)
    # The red square, under the mask's half-clear yellow.
    assert table.images[0].getpixel((96, 70)) == pytest.approx((255, 82, 1), abs=8)


def test_a_notebook_shows_nulls_bad_files_odd_names_and_no_rows(tmp_path):
    folder(tmp_path / "photos", "cat/a.jpg", "cat/b.jpg")
    (tmp_path / "photos/cat/b.jpg").write_bytes(b"")
    photos = Parsed(bw.source(tmp_path / "photos"))
    assert (len(photos.images), "The file is empty." in photos.texts) == (1, True)
    table = bw.source({"text": ["caf\udce9", None, "x" * 999]})
    assert {"caf?", "null", "x" * 120 + "..."} <= set(Parsed(table).texts)
    assert Parsed(table[:0]).texts[-1] == "0 rows, 1 column"


@pytest.mark.parametrize("last", [[NORMALIZE], [NORMALIZE, lambda sample, rng: sample]])
def test_a_preview_is_the_next_batch_before_normalize_and_moves_nothing(ds, last):
    def loader(*more):
        steps = [T.RandomResizedCrop(128), *more]
        return bw.Loader(ds, 4, shuffle=True, columns=["image"], transforms=steps)

    normalized = loader(*last)
    before, sheet = normalized.state_dict(), np.asarray(preview(normalized))
    for at, image in enumerate(loader().peek()["image"]):
        top, left = (GAP + (128 + GAP) * place for place in divmod(at, 2))
        assert np.array_equal(sheet[top : top + 128, left : left + 128], image)
    assert normalized.state_dict() == before


@pytest.mark.parametrize("form", [{}, {"padded": {"boxes": 5}}, {"ragged": ["image", "mask"]}])
def test_a_preview_draws_boxes_and_masks_where_the_transforms_put_them(ds, form):
    steps = [T.Resize(100), T.RandomFlip(1), NORMALIZE]
    loader = bw.Loader(ds, 1, columns=["image", "boxes", "mask"], transforms=steps, **form)
    tile = preview(loader).crop((GAP, GAP, GAP + 200, GAP + 100))
    assert extent(tile, PALETTE[0]) == (100, 25 - 13, 151, 76)  # With its name above it.
    assert tile.getpixel((125, 50)) == pytest.approx((255, 82, 1), abs=4)
    assert tile.getpixel((75, 50)) == tile.getpixel((0, 0)) == (0, 0, 0)


def test_a_preview_puts_each_label_under_its_picture(ds):
    loader = bw.Loader(ds, 1, columns=["image", "label"], transforms=[T.Resize(100), T.Grayscale()])
    assert extent(preview(loader), PALETTE[1])[:2] == (GAP, GAP + 102)


def test_a_preview_shows_a_clip_from_its_first_frame_to_its_last(tmp_path):
    file = recordings.video(tmp_path / "a.mp4", images=recordings.pictures(10, 96, 128))
    recordings.stored(tmp_path / "clips", bw.Video(), file)
    ds = bw.open(tmp_path / "clips")
    sheet = np.asarray(preview(bw.Loader(ds, 1, transforms=[T.Clip(10), NORMALIZE])))
    for at, frame in enumerate(recordings.all_frames(file)[::3]):
        assert np.array_equal(sheet[GAP : GAP + 96, GAP + at * (128 + GAP) :][:, :128], frame)


def test_a_preview_without_images_is_refused(ds):
    with pytest.raises(bw.OptionError, match=r"needs images or clips, and the batch has \['label"):
        preview(bw.Loader(ds, 2, columns=["label"]))
