"""Stores that the first release wrote, which every later one must open. See format1/."""

import io
import json
import shutil
from datetime import timedelta

import numpy as np
import pytest
from PIL import Image, ImageOps
from release.format1 import contents as c

import batchwell as bw
from batchwell import transforms as T

RECORDINGS = ["video", "audio"]
PLAIN = [name for name in c.VERSIONS["main"][0] if name not in c.MEDIA]


@pytest.fixture
def dataset(tmp_path):
    return bw.open(shutil.copytree(c.HERE / "dataset", tmp_path / "dataset"))


@pytest.fixture
def run(tmp_path):
    return bw.Checkpoints(shutil.copytree(c.HERE / "checkpoints", tmp_path / "run"))


def assert_same(found, expected, where=""):
    """In value, dtype and shape, at any depth."""
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), where
        for key in expected:
            assert_same(found[key], expected[key], f"{where} {key}")
    elif isinstance(expected, list | tuple):
        for at, pair in enumerate(zip(found, expected, strict=True)):
            assert_same(*pair, f"{where} {at}")
    elif isinstance(expected, np.ndarray | np.generic | float):
        np.testing.assert_array_equal(found, expected, where, strict=True)
    else:
        assert found == expected, where


def assert_shows(found, cell):
    assert (found.shape, found.dtype) == (cell.values.shape, cell.values.dtype), cell.file
    assert np.abs(found.astype(float) - cell.values).mean() <= cell.error, cell.file


def pixels(cell):
    """What a picture must read as. For a JPEG, that is what Pillow decodes from the kept file."""
    if not cell.error:
        return cell.values
    with Image.open(cell.written) as image:
        assert_shows(decoded := np.asarray(ImageOps.exif_transpose(image)), cell)
    return decoded


def assert_holds(view, rows):
    assert view["_id"][:].tolist() == list(rows)
    for at, (id, row) in enumerate(rows.items()):
        assert list(view.schema) == list(row)
        for name, expected in row.items():
            where = f"row {id}, {name}"
            if isinstance(cell := expected, c.Media):
                if cell.file:
                    assert view[name].raw(at) == cell.written.read_bytes(), where
                if name in RECORDINGS:
                    continue
                expected = pixels(cell)
            assert_same(view[name][at], expected, where)


def assert_all_versions_hold(location):
    for name, rows in c.VERSIONS.items():
        assert_holds(bw.open(location, name), rows)


def test_every_version_holds_every_value(dataset):
    assert_all_versions_hold(dataset.location)
    assert dataset.verify() == []


def test_columns_keep_their_types(dataset):
    schema = bw.open(dataset.location, "first").schema
    assert dict(schema) == c.SCHEMA | {"number": bw.Label(grow=False)}


def test_bare_pixels_come_out_as_a_lossless_file(dataset):
    for at, cell in enumerate(c.MEDIA["image"]):
        if not cell.file:
            assert_shows(np.asarray(Image.open(io.BytesIO(dataset["image"].raw(at)))), cell)


@pytest.mark.parametrize("column", RECORDINGS)
def test_recordings_decode_through_their_index(dataset, column):
    pytest.importorskip("av")
    for at, cell in enumerate(c.MEDIA[column]):
        assert_shows(np.asarray(dataset[column][at]), cell)
        middle = slice(len(cell.values) * 2 // 3, None)
        assert_shows(dataset[column][at, middle], cell._replace(values=cell.values[middle]))
    assert (dataset[0]["video"].fps, dataset[0]["audio"].sample_rate) == (25, c.SAMPLE_RATE)


def test_the_history_has_its_names_its_merge_and_its_gaps(dataset):
    log = {version.message: version for version in dataset.log()}
    names = dataset.branches() | dataset.tags()
    assert names.keys() == c.VERSIONS.keys()
    assert log["Merge fix"].parents == [log["Edit main"].version, names["fix"]]
    assert (log["Merge fix"].tags, log["Append"].rows) == (["merged"], c.FIRST_ROWS)
    assert log["Append by mistake"].dropped
    with pytest.raises(bw.NotFoundError, match="gc"):
        bw.open(dataset.location, log["Append by mistake"].version)
    assert bw.open(dataset.location, asof=log["Edit"].time).version == names["edited"]


def test_versions_differ_by_what_was_written(dataset):
    diff = bw.open(dataset.location, "merged").diff("first")
    assert (diff.added.tolist(), diff.removed.tolist()) == ([c.BRANCH_ID, c.MAIN_ID], c.DELETED)
    assert (diff.renamed_columns, diff.dropped_columns) == ({"text": "caption"}, ["doomed"])
    assert (diff.changed["label"].tolist(), diff.changed["caption"].tolist()) == ([3, 6], [1])
    assert not bw.open(dataset.location, "compacted").diff("indexed")


def test_the_saved_view_keeps_its_version_rows_and_columns(dataset):
    rows = [c.VERSIONS["merged"][id] for id in c.VIEW_IDS]
    expected = [{name: row[name] for name in c.VIEW_COLUMNS} for row in rows]
    assert_same(list(dataset.view("picked")), expected)
    assert dataset.views() == {"picked": dataset.tags()["merged"]}


def test_filters_can_trust_the_stored_bounds(dataset):
    rows = c.VERSIONS["indexed"].items()
    expected = [id for id, row in rows if row["narrow"] and row["narrow"] < 2**40 + 300]
    found = bw.open(dataset.location, "indexed").filter(f"narrow < {2**40 + 300}")
    assert found["_id"][:].tolist() == expected


def test_only_the_outdated_row_is_derived_again(dataset):
    assert dataset.status()["double"].stale == 1
    assert c.derive(dataset) == 1
    assert dataset.by_id([9])["double"][0] == -2


def test_the_index_is_walked_and_can_be_extended(dataset, monkeypatch):
    pytest.importorskip("hnswlib")
    from batchwell.store.search import approximate, graph

    # Scans count as slow, or they would always win on so few rows.
    walks, walk = [], graph.Graph.walk
    monkeypatch.setattr(approximate, "ROWS_PER_WIDTH", 0.1)
    monkeypatch.setattr(approximate, "NUMBERS_PER_WIDTH", 0)
    monkeypatch.setattr(graph.Graph, "walk", lambda *given: walks.append(1) or walk(*given))
    vectors = {id: row["embedding"] for id, row in c.VERSIONS["main"].items()}
    vectors = {id: vector for id, vector in vectors.items() if vector is not None}
    for _ in range(2):
        for query in (vectors[8] + 0.01, vectors[14] + 0.01, c.row(22)["embedding"] + 0.01):
            walks.clear()
            nearest = sorted(vectors, key=lambda id: np.linalg.norm(vectors[id] - query))[:3]
            assert dataset.search("embedding", query, k=3, effort=40)["_id"][:].tolist() == nearest
            assert walks
        dataset.create_index("embedding")


def test_every_kind_of_image_loads_whole_and_as_a_window(dataset):
    cells = c.MEDIA["image"]
    options = {"columns": ["image"], "ragged": ["image"]}
    [whole] = bw.Loader(dataset[: len(cells)], len(cells), **options)
    for at, cell in enumerate(cells):
        expected = pixels(cell) // 257 if cell.values.dtype == np.uint16 else pixels(cell)
        expected = np.broadcast_to(np.atleast_3d(expected)[..., :3], (*expected.shape[:2], 3))
        assert_same(whole["image"][at], expected.astype(np.uint8), cell.file or "")
        height, width = expected.shape[:2]
        top, left = height // 3, width // 3
        crop = T.CenterCrop((height - 2 * top, width - 2 * left))
        [window] = bw.Loader(dataset[at : at + 1], 1, transforms=[crop], **options)
        assert_same(window["image"][0], whole["image"][at][top:-top, left:-left], cell.file or "")


def test_masks_and_plain_columns_load(dataset):
    masks = [cell.values for cell in c.MEDIA["mask"]]
    [batch] = bw.Loader(dataset[: len(masks)], 8, columns=["mask"], ragged=["mask"])
    np.testing.assert_equal(batch["mask"], masks)
    rows = c.VERSIONS["main"].values()
    batches = list(bw.Loader(dataset, 16, columns=PLAIN, ragged=PLAIN))
    for name in PLAIN:
        expected = [row[name] for row in rows]
        if name == "time":
            expected = [None if time is None else time.astype(int) for time in expected]
        np.testing.assert_equal([cell for batch in batches for cell in batch[name]], expected, name)


def test_commits_merges_and_clean_up_go_on_top(dataset):
    rows = dict(c.VERSIONS["main"])
    new = rows[0] | {"video": None, "audio": None}
    with dataset.write() as writer:
        writer.append(c.written(new))
        writer.update(1, {"caption": "new"})
        writer.delete([2])
    fix = bw.open(dataset.location, "fix")
    with fix.write() as writer:
        writer.update(0, {"label": 5})
    dataset.merge("fix")
    rows |= {0: rows[0] | {"label": 5}, 1: rows[1] | {"caption": "new"}, c.MAIN_ID + 1: new}
    del rows[2]
    assert_holds(dataset, rows)
    dataset.compact(everything=True)
    assert dataset.gc(keep_last=1, grace=timedelta(0)).versions
    assert_holds(bw.open(dataset.location), rows)
    assert_holds(bw.open(dataset.location, "first"), c.VERSIONS["first"])
    assert dataset.verify() == []


def test_checkpoints_hold_their_tensors_ties_and_plain_values(run):
    for version, step in [("start", 0), ("best", 2), (None, 3)]:
        model = run.load(version, key="model")
        assert_same(model, c.model(step))
        assert model["decoder"] is model["encoder"]
    plain, expected = run.load("best", key="plain"), c.plain()
    assert_same(plain, expected)
    for name in ("numbers", "sets"):
        assert [*map(type, plain[name])] == [*map(type, expected[name])]
    assert (type(model), type(plain["counts"])) == (type(c.model(0)), type(expected["counts"]))
    assert plain["moments"]._fields == c.Moments._fields
    assert_same(run.load("best", key="own"), np.uint8([1, 2]))
    assert run.verify() == []


def test_odd_dtypes_keep_their_bits(run):
    pytest.importorskip("ml_dtypes")
    found = {name: (str(a.dtype), a.tobytes()) for name, a in run.load("best", key="odd").items()}
    assert found == {dtype: (dtype, c.bits(dtype).tobytes()) for dtype in c.ODD_DTYPES}


def test_a_torch_tensor_comes_back_as_one(run):
    torch = pytest.importorskip("torch")
    tensor = run.load("best", key="torch")
    assert (tensor.dtype, tensor.tolist()) == (torch.bfloat16, [0, 1, 2, 3])


def test_jax_keeps_its_key_and_its_weak_type(run):
    jax = pytest.importorskip("jax")
    state = run.load("best", key="jax")
    assert state["key"] == jax.random.key(c.JAX_SEED)
    assert (state["weak"], state["weak"].weak_type) == (2, True)


def test_checkpoints_keep_their_tags_metrics_and_data(run, dataset):
    assert [(one.version, one.tags) for one in run.log()] == [
        (4, []),
        (3, ["best"]),
        (1, ["start"]),
    ]
    best = run.info("best")
    assert (best.metrics, best.message) == (c.METRICS, "The best")
    assert best.datasets == [(c.LOADED_FROM, dataset.version)]
    with pytest.raises(bw.NotFoundError, match="gc"):
        run.load(2)


def test_the_saved_loader_goes_on_in_the_order_that_it_began(run, dataset):
    """A state is only a position, so another order would repeat some rows and skip others."""
    begun, following = json.loads((c.HERE / "epochs.json").read_text())
    assert sorted(begun) == sorted(c.VERSIONS["main"].keys() - {5})
    loader = c.loader(dataset)
    loader.load_state_dict(run.load("best", key="loader"))
    for expected in (begun[4 * c.LOADER_STEPS :], following):
        assert [id for batch in loader for id in batch["_id"].tolist()] == expected


def test_a_new_checkpoint_shares_the_old_tensors(run):
    saved = run.info(run.save({"model": c.model(4)}))
    assert saved.added_bytes == c.model(4)["head"].nbytes
    run.delete_tag("start")
    assert run.gc(keep_last=1, grace=timedelta(0)).versions
    assert_same(run.load(), {"model": c.model(4)})
    assert run.verify() == []
