import json

import numpy as np
import pytest

import batchwell as bw
from batchwell.cli import main


def bench(capsys, *arguments):
    with pytest.raises(SystemExit) as ended:
        main(["bench", "--seconds", "0.1", *map(str, arguments)])
    return ended.value.code, capsys.readouterr()


def test_bench_names_the_slowest_stage(dataset, capsys):
    status, printed = bench(capsys, dataset.location, "--json", "--threads", 3)
    found = json.loads(printed.out)
    assert (status, found["threads"]) == (0, 3)
    assert found["rows_per_s"] > 0
    assert found["stage_us"][found["limit"]] == max(found["stage_us"].values())


def test_bench_preloads_the_chosen_rows(dataset, capsys):
    _, printed = bench(capsys, dataset.location, "--json", "--preload", "--where", "label == 'b'")
    assert json.loads(printed.out)["preloaded_rows"] == 20


def test_bench_reads_a_folder_in_place(photos, capsys):
    status, printed = bench(capsys, photos)
    assert status == 0
    assert "rows a second" in printed.out
    assert "The limit is the" in printed.out


def test_bench_crops_images_beside_points_that_cannot_follow(tmp_path, capsys):
    with bw.create(tmp_path / "a.well", {"image": bw.Image(), "cloud": bw.Points()}).write() as w:
        w.append({"image": np.zeros((9, 9, 3), np.uint8), "cloud": np.zeros((5, 3), np.float32)})
    status, printed = bench(capsys, tmp_path / "a.well")
    assert status == 0
    assert "RandomResizedCrop(224)" in printed.out


def test_bench_names_a_missing_dataset(tmp_path, capsys):
    status, printed = bench(capsys, tmp_path / "nowhere")
    assert status == 1
    assert "nowhere" in printed.err
