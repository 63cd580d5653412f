"""Which epoch a pass reads, and which states a loader takes."""

import json
import shutil
from itertools import islice

import pytest

import batchwell as bw


def numbered(data, batch_size=20, **options):
    return bw.Loader(data, batch_size, **{"shuffle": True, "columns": ["_id"]} | options)


def ids(batches):
    return [row for batch in batches for row in batch["_id"].tolist()]


def place(loader):
    return loader.state_dict()["epoch"], loader.state_dict()["position"]


def test_a_lone_peek_moves_nothing_between_epochs_or_after_a_resume(table):
    loader, reference = numbered(table), numbered(table)
    for _ in range(3):
        next(iter(loader))
        assert ids(loader) == ids(reference)
    loader.load_state_dict(reference.state_dict(steps=34))
    next(iter(loader))
    assert ids(loader) == ids(reference)[80:]


def test_a_lone_peek_keeps_the_state_of_a_pass_that_was_broken_off(table):
    loader = numbered(table)
    list(islice(loader, 3))
    next(iter(loader))
    assert place(loader) == (0, 60)


@pytest.mark.parametrize("every", [1, 3])
@pytest.mark.parametrize("held", [False, True])
def test_peeks_inside_a_training_loop_move_nothing(table, every, held):
    loader, reference = numbered(table), numbered(table)
    for epoch in range(3):
        for step, (batch, expected) in enumerate(zip(loader, reference, strict=True)):
            assert ids([batch]) == ids([expected])
            assert place(loader) == (epoch, 20 * (step + 1))
            if step % every == 0 and step < 8:
                peek = iter(loader)
                next(peek)
                if not held:
                    peek.close()
                    assert place(loader) == (epoch, 20 * (step + 1))
        assert place(loader) == (epoch + 1, 0)


def test_repeated_peeks_advance(table):
    loader, reference = numbered(table), numbered(table)
    firsts = [ids(reference)[:20] for _ in range(3)]
    assert [ids([next(iter(loader))]) for _ in range(4)] == [firsts[0], *firsts]


def test_a_pass_that_is_broken_off_uses_up_its_epoch(table):
    loader, reference = numbered(table), numbered(table)
    for _ in range(3):
        assert ids(islice(loader, 2)) == ids(reference)[:40]


def test_set_epoch_keeps_the_position_only_of_the_loaded_epoch(table):
    loader, reference = numbered(table), numbered(table)
    epochs = [ids(reference) for _ in range(3)]
    for epoch, expected in [(1, epochs[1][60:]), (2, epochs[2]), (0, epochs[0])]:
        loader.load_state_dict(reference.state_dict(steps=13))
        loader.set_epoch(epoch)
        assert ids(loader) == expected


def test_a_state_is_json_and_fits_a_copy_of_the_data(table, table_path, tmp_path):
    state = json.loads(json.dumps(numbered(table[5:]).state_dict(steps=2)))
    loader = numbered(bw.open(shutil.copytree(table_path, tmp_path / "copy"))[5:])
    loader.load_state_dict(state)
    assert ids(loader) == ids(numbered(table[5:]))[40:]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"seed": 1}, "seed 0, and the loader has seed 1"),
        ({"shuffle": False}, "order shuffled, and the loader has order sequential"),
        ({"weights": "label"}, "the loader has order weighted"),
        ({"last": "endless"}, "endless"),
    ],
)
def test_a_state_of_another_order_is_refused(table, options, reason):
    with pytest.raises(bw.OptionError, match=reason):
        numbered(table, **options).load_state_dict(numbered(table).state_dict())


def test_a_state_of_other_weights_is_refused(table):
    with pytest.raises(bw.OptionError, match="order weighted"):
        numbered(table, weights="score").load_state_dict(
            numbered(table, weights="label").state_dict()
        )


def test_a_state_of_other_rows_or_another_version_is_refused(table, table_path, tmp_path):
    grown = bw.open(shutil.copytree(table_path, tmp_path / "copy"))
    with grown.write("Add a row") as w:
        w.append({"label": 0, "score": 1, "note": ""})
    for saved, other in [(table, grown), (table, table[::-1]), (table[:50], table[50:100])]:
        with pytest.raises(bw.OptionError, match="saved with data"):
            numbered(other).load_state_dict(numbered(saved).state_dict())


@pytest.mark.parametrize("change", [{"position": -1}, {"epoch": 1.5}, {"position": None}])
def test_a_damaged_state_is_refused(table, change):
    loader = numbered(table)
    with pytest.raises(bw.OptionError, match="state's"):
        loader.load_state_dict(loader.state_dict() | change)


def test_a_rest_too_short_for_the_ranks_is_refused_and_can_be_padded(table):
    state = numbered(table, 99).state_dict(steps=2)
    with pytest.raises(bw.OptionError, match=r'2 rows .* Use last="pad"'):
        numbered(table, shard=(0, 3)).load_state_dict(state)
    padded = [numbered(table, shard=(rank, 3), last="pad") for rank in range(3)]
    for loader in padded:
        loader.load_state_dict(state)
    rest = [row for loader in padded for b in loader for row in b["_id"][b["_valid"]]]
    assert sorted(rest) == sorted(ids(numbered(table))[198:])
