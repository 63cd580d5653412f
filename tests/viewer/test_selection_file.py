import json
from datetime import timedelta

import numpy as np
import pytest
from sources.samples import folder

import batchwell as bw
from batchwell.cli import main
from batchwell.store.sources.selection_file import Place, selection_text
from batchwell.viewer.catalog import Catalog


@pytest.fixture
def ds(tmp_path):
    return bw.ingest({"n": np.arange(10) * 10, "b": [True] * 10}, tmp_path / "n", progress=False)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "selection.json"


def saved(file, view, location, **changes):
    fields = json.loads(selection_text(view.source, Place(str(location))))
    file.write_text(json.dumps(fields | changes))
    return str(file)


@pytest.mark.parametrize("rows", [[], [0], [7, 2, 3, 4, 9, 0, 1], [3, 3], [*range(10)] * 3])
def test_it_gives_the_same_rows_in_order_after_the_dataset_has_moved_on(ds, file, rows):
    path = saved(file, ds[rows].select(["n"]), ds.location)
    with ds.write() as w:
        w.update(3, {"n": -1})
        w.delete([0, 7])
    ds.compact()
    assert list(bw.source(path)) == [{"n": 10 * row} for row in rows]


def test_the_command_line_exports_it_and_a_loader_trains_from_it(ds, file, tmp_path):
    path = saved(file, ds[[8, 1, 2]], ds.location)
    with pytest.raises(SystemExit, match="0"):
        main(["export", path, str(tmp_path / "out.csv"), "--where", "n > 10"])
    assert bw.source(tmp_path / "out.csv")["n"][:].tolist() == [80, 20]
    assert next(iter(bw.Loader(bw.source(path), 3)))["n"].tolist() == [80, 10, 20]


def test_a_run_of_ids_is_its_first_and_last(ds):
    text = selection_text(ds[[9, 2, 3, 4, 0]].source, Place("n"))
    assert json.loads(text)["ids"] == [9, [2, 4], 0]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_it_reads_as_an_editor_saves_it_with_a_source_beside_it(ds, file, encoding):
    saved(file, ds[4:6], "n")
    file.write_text(json.dumps(json.loads(file.read_text()), indent=4, sort_keys=True), encoding)
    assert bw.source(str(file))["n"][:].tolist() == [40, 50]


def test_another_dataset_at_that_place_or_a_dropped_version_is_refused(ds, file, tmp_path):
    other = bw.ingest(ds, tmp_path / "other", progress=False)
    with pytest.raises(bw.DataError, match="is not what the rows were selected from"):
        bw.source(saved(file, ds, other.location))
    path = saved(file, ds, ds.location)
    with ds.write() as w:
        w.delete([0])
    ds.gc(keep_last=1, grace=timedelta(0))
    with pytest.raises(bw.NotFoundError, match=r"selection\.json: Version 1 .* dropped by gc"):
        bw.source(path)


def test_rows_of_a_folder_keep_their_label_file_and_are_refused_once_it_changes(file, tmp_path):
    folder(photos := tmp_path / "photos", "a.jpg", "b.jpg")
    (photos / "list.txt").write_text("a.jpg 4\nb.jpg 6\n")
    rows = bw.source(photos, labels="list.txt")
    file.write_text(
        selection_text(rows[1:].source, Catalog.of(rows, str(photos), "list.txt").place)
    )
    again = bw.source(str(file))
    assert again["label"][:].tolist() == [6]
    assert Catalog.of(again, str(file)).place == (str(photos), str(photos / "list.txt"))
    (photos / "list.txt").write_text("b.jpg 6\na.jpg 4\n")
    with pytest.raises(bw.DataError, match="Select them again"):
        bw.source(str(file))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"batchwell_selection": 2}, "This batchwell reads"),
        ({"version": True}, '"version" must be a number, not True'),
        ({"version": None}, '"version" is missing'),
        ({"source": 3}, '"source" must be a path'),
        ({"source": "selection.json", "version": None}, "is a selection file"),
        ({"source": "~nobody-at-all/n"}, "There is no dataset"),
        ({"source": "a\0b", "version": None}, "A dataset lives in a folder"),
        ({"columns": []}, '"columns" must be one or more names'),
        ({"columns": ["nn"]}, "There is no column 'nn'"),
        ({"ids": [10]}, "No row has the id 10"),
        ({"ids": [1.5]}, "not 1.5"),
        ({"ids": ["1"]}, "not '1'"),
        ({"ids": [[3, 1]]}, r"not \[3, 1\]"),
        ({"ids": [2**70]}, "holds ids and runs"),
        ({"ids": [[0, 10**15]]}, "more than the 10 rows"),
    ],
)
def test_a_bad_file_is_refused_by_name(ds, file, changes, message):
    with pytest.raises(bw.Error, match=rf"selection\.json: .*{message}"):
        bw.source(saved(file, ds, ds.location, **changes))


def test_a_file_that_is_cut_off_is_refused(ds, file):
    file.write_text(selection_text(ds.source, Place(ds.location))[:-9])
    with pytest.raises(bw.DataError, match="not valid JSON"):
        bw.source(str(file))
