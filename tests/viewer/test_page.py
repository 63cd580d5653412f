"""The page, in a real Chromium."""

import io
import re
import shutil

import numpy as np
import pytest
from multimodal import recordings
from PIL import Image
from playwright.sync_api import expect
from sources.samples import folder
from viewer.browsing import served
from viewer.pets import MARKUP, pets

import batchwell as bw

expect.set_options(timeout=30_000)  # The first search compiles its kernels.


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with served(pets(tmp_path_factory.mktemp("viewer") / "pets.well").location) as url:
        yield url


def shows(page, ids):
    expect(page.locator("#grid .id")).to_have_text([f"#{id}" for id in ids])


def apply(page, filter):
    page.get_by_role("searchbox", name="Filter").fill(filter)
    page.keyboard.press("Enter")


def row(page, id):
    return page.locator(f'#grid [data-id="{id}"]')


def downloaded(page):
    with page.expect_download() as download:
        page.get_by_role("link", name="Download selection").click()
    path = download.value.path()
    return bw.source(str(shutil.copy(path, path.with_name("selection.json"))))


def test_filter_open_find_similar_switch_version_and_download(page, url):
    page.goto(url)
    apply(page, "label != prediction")
    shows(page, [0, 1, 5, 9])
    row(page, 9).click()
    expect(page.get_by_role("dialog", name="Row #9")).to_contain_text("4 of 4")
    page.get_by_role("button", name="More like this").click()
    shows(page, [9, 5, 1, 0])
    page.get_by_label("Version", exact=True).select_option("v1")
    shows(page, [9, 5, 1])
    rows = downloaded(page)
    assert rows["_id"][:].tolist() == [9, 5, 1]
    assert rows.source.versions()[0][1] == 1
    page.reload()
    shows(page, [9, 5, 1])
    page.go_back()
    shows(page, [9, 5, 1, 0])
    page.go_back()
    expect(page.get_by_role("dialog", name="Row #9")).to_be_visible()
    page.go_back()
    page.go_back()
    expect(page.get_by_role("status")).to_have_text("12 rows in version 3")
    expect(page.get_by_role("searchbox")).to_have_value("")


def test_markup_in_labels_columns_json_branches_messages_and_errors_stays_text(page, url):
    page.goto(f"{url}?open=5")
    expect(row(page, 5).locator(".chip").first).to_have_text(MARKUP)
    expect(row(page, 5).locator(".box")).to_have_text(MARKUP)
    expect(page.locator("dt").last).to_contain_text(f"<b>{MARKUP}")
    expect(page.locator("dd").last).to_contain_text(f'"{MARKUP}": "{MARKUP}"')
    expect(page.locator("#charts")).to_contain_text(MARKUP)
    expect(page.locator("#version option")).to_contain_text([MARKUP, f"1: {MARKUP}"])
    page.keyboard.press("Escape")
    apply(page, f"`{MARKUP}` > 1")
    expect(page.get_by_role("alert")).to_contain_text(f"There is no column '{MARKUP}'")
    expect(page.locator('img[src="x"], b')).to_have_count(0)


def test_a_filters_error_shows_in_place_until_it_is_mended(page, url):
    page.goto(f"{url}?filter=lable == 'dog'")
    expect(page.get_by_role("alert")).to_contain_text("Did you mean 'label'?")
    expect(page.get_by_role("searchbox")).to_have_attribute("aria-invalid", "true")
    apply(page, "_id > 99")
    expect(page.get_by_text("No rows to show.")).to_be_visible()
    expect(page.locator("#error")).to_be_empty()


def test_class_counts_follow_the_filter_and_a_click_narrows_it_or_undoes_that(page, url):
    page.goto(f"{url}?filter=_id < 4 or _id > 9")
    bars = page.get_by_role("region", name="label").get_by_role("button")
    expect(bars).to_have_text(["dog 3", "cat 2", f"{MARKUP} 1"])
    bars.first.click()
    shows(page, [0, 1, 10])
    expect(bars).to_have_text(["dog 3"])
    bars.first.click()
    shows(page, [0, 1, 3, 10, 11, 12])
    page.get_by_role("region", name="boxes").get_by_role("button", name=MARKUP).click()
    shows(page, [11])


def test_the_diff_shows_changed_added_and_removed_rows_with_old_and_new_values(page, url):
    page.goto(url)
    page.get_by_label("Compare with").select_option("v1")
    shows(page, [0])
    expect(row(page, 0).locator("del")).to_have_text("was cat")
    expect(row(page, 0).locator("ins")).to_have_text("dog")
    page.get_by_role("button", name="1 added").click()
    shows(page, [12])
    page.get_by_role("button", name="1 removed").click()
    shows(page, [2])
    expect(row(page, 2).locator(".frame.loaded")).to_be_visible()
    assert downloaded(page)["_id"][:].tolist() == [2]


def test_boxes_and_masks_lie_on_the_upright_picture_and_can_be_switched_off(page, url):
    page.goto(f"{url}?filter=_id == 1&open=1")
    frame = page.locator("#stage .frame.loaded")
    expect(frame.locator(".mask")).to_have_js_property("naturalWidth", 400)
    outer, box = frame.bounding_box(), frame.locator(".box").bounding_box()
    place = np.array([box["x"] - outer["x"], box["y"] - outer["y"], box["width"], box["height"]])
    assert place * 400 / outer["width"] == pytest.approx([100, 50, 100, 100], abs=1)

    def extent(channel):
        shot = Image.open(io.BytesIO(frame.screenshot())).convert("RGB").resize((400, 200))
        inner = shot.getchannel(channel).crop((4, 4, 396, 196))  # Its edge may blend with the page.
        return np.add(inner.point(lambda value: value > 60).getbbox(), 4)

    page.get_by_role("dialog").get_by_label("boxes").uncheck()
    expect(page.locator(".box")).to_have_count(0)
    assert extent("G") == pytest.approx([100, 50, 200, 150], abs=2)  # Only the mask has green.
    page.get_by_role("dialog").get_by_label("mask").uncheck()
    expect(page.locator(".mask")).to_have_count(0)
    assert extent("R") == pytest.approx([100, 50, 200, 150], abs=2)


def test_the_keyboard_alone_filters_moves_opens_and_comes_back(page, url):
    page.goto(url)
    expect(row(page, 0)).to_be_visible()
    page.keyboard.press("/")
    page.keyboard.type("_id > 2\n")
    expect(page.get_by_role("status")).to_contain_text("10 rows")
    expect(row(page, 3)).to_be_visible()
    page.get_by_role("listbox", name="Rows").focus()
    page.keyboard.press("ArrowRight")
    expect(page.locator("#grid").get_by_role("option", selected=True)).to_contain_text("#4")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog", name="Row #4")).to_be_visible()
    page.keyboard.press("ArrowRight")
    expect(page.get_by_role("dialog", name="Row #5")).to_be_visible()
    page.keyboard.press("Escape")
    expect(page.get_by_role("listbox", name="Rows")).to_be_focused()
    expect(page.locator("#grid").get_by_role("option", selected=True)).to_contain_text("#5")


def test_scrolling_reaches_each_of_a_million_rows_with_few_on_the_page(page):
    ds = bw.ingest({"n": np.arange(1_000_000)}, "memory://viewer-million", progress=False)
    with served(ds.location) as url:
        page.goto(url)
        expect(row(page, 0)).to_be_in_viewport()
        page.locator("#grid").evaluate("grid => grid.scrollTop = grid.scrollHeight")
        expect(row(page, 999_999)).to_be_in_viewport(ratio=0.9)
        page.locator("#grid").evaluate("grid => grid.scrollTop = grid.scrollHeight / 2")
        expect(page).to_have_url(re.compile(r"at=(4999|5000)\d\d$"))
        at = int(page.url.rpartition("=")[2])
        page.mouse.move(600, 400)
        page.mouse.wheel(0, 380)  # Ten lines, however much the scroll bar is squeezed.
        expect(page).to_have_url(f"{url}?at={at + 10}")
        page.reload()
        expect(row(page, at + 11)).to_have_text(f"#{at + 11}n {at + 11}")
        expect(row(page, at + 11)).to_be_in_viewport()
        assert page.locator("#grid .row").count() < 30
        page.locator("#grid").press("Home")
        expect(row(page, 0)).to_be_in_viewport(ratio=0.9)


def test_a_folder_shows_an_undecodable_file_in_its_place(page, tmp_path):
    folder(tmp_path, "cat/a.jpg", "cat/b.jpg", "dog/c.png")
    (tmp_path / "cat/b.jpg").write_text("<svg onload=alert(1)>")
    with served(tmp_path) as url:
        page.goto(url)
        expect(row(page, 1)).to_contain_text("The file is not an image")
        expect(page.locator(".frame.loaded")).to_have_count(2)
        expect(page.locator("#versions")).to_be_hidden()
        page.get_by_role("button", name="dog 1").click()
        shows(page, [2])
        assert downloaded(page)["path"][:] == ["dog/c.png"]


def test_any_of_several_images_can_be_the_picture_and_a_null_says_so(page, tmp_path):
    ds = bw.create(tmp_path, {"left": bw.Image(), "depth": bw.Image(), "label": bw.Label(["a"])})
    with ds.write() as w:
        w.append({"left": None, "depth": np.arange(24, dtype="f4").reshape(4, 6), "label": None})
    with served(tmp_path) as url:
        page.goto(url)
        expect(row(page, 0)).to_contain_text("No left")
        page.locator("#switches").get_by_label("Picture").select_option("depth")
        expect(row(page, 0).get_by_alt_text("depth")).to_have_js_property("naturalWidth", 6)
        page.get_by_role("button", name="null 1").click()
        expect(page.get_by_role("searchbox")).to_have_value("label is None")


def test_video_and_audio_play_and_seek_or_say_that_the_browser_cannot(page, tmp_path):
    ds = bw.create(tmp_path / "media.well", {"video": bw.Video(), "audio": bw.Audio()})
    sound = recordings.audio(tmp_path / "a.wav", "pcm_s16le", seconds=20)
    with ds.write() as w:
        w.append({"video": recordings.video(tmp_path / "a.webm", "libvpx"), "audio": sound})
        w.append({"video": recordings.video(tmp_path / "b.mkv", "ffv1"), "audio": None})
    play_from = """async (media, time) => {
        media.muted = true;
        media.currentTime = time;
        await media.play();
        await new Promise((done) => (media.onended = done));
        return [media.played.start(0), media.currentTime];
    }"""
    with served(ds.location) as url:
        page.goto(f"{url}?open=0")
        for kind, time, end in [("video", 1.4, 1.6), ("audio", 19.8, 20)]:
            played = page.locator(kind).evaluate(play_from, time)
            assert played == pytest.approx([time, end], abs=0.05)
        page.get_by_role("button", name="Next row").click()
        expect(page.locator("#stage")).to_contain_text("This browser cannot play this video")
        expect(page.get_by_alt_text("The first frame")).to_have_js_property("naturalWidth", 64)
