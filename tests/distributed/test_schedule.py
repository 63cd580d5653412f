"""Any size, batch, number of ranks, `last` and stopping step."""

from collections import Counter
from itertools import islice

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import batchwell as bw
from batchwell.layers.schedule import Cursor, Schedule

seeded = settings(derandomize=True, deadline=None, database=None)
lasts = st.sampled_from(["keep", "drop", "pad", "wrap"])
sizes, batch_sizes, rank_counts = st.integers(1, 200), st.integers(1, 12), st.integers(1, 7)


def steps_of(schedule, position):
    while schedule.steps_from(position):
        yield position, (position := schedule.step_end(position))


def can_be_spread(rows, batch_size, ranks):
    """Whether some number of batches gives each rank from 1 to `batch_size` rows every time."""
    return any(n * ranks <= rows <= n * ranks * batch_size for n in range(rows + 1))


@settings(seeded, max_examples=600)
@given(sizes, batch_sizes, rank_counts, lasts, st.data())
def test_the_rest_of_an_epoch_is_dealt_exactly_or_refused(rows, batch_size, ranks, last, data):
    start = data.draw(st.integers(0, rows))
    schedules = [Schedule(rows, batch_size, rank, ranks, last) for rank in range(ranks)]
    if (last == "keep" and not can_be_spread(rows - start, batch_size, ranks)) or (
        last == "drop" and not start and rows < batch_size * ranks
    ):
        with pytest.raises(bw.OptionError, match="last="):
            schedules[0].check(start)
        return
    schedules[0].check(start)
    steps = list(steps_of(schedules[0], start))
    batches = [schedule.positions(*step) for step in steps for schedule in schedules]
    assert len(steps) == schedules[0].steps_from(start)
    assert schedules[0].tail(start) == [end - begin for begin, end in steps[-2:]]
    assert all((1 if last == "keep" else batch_size) <= len(b) <= batch_size for b in batches)
    dealt = sorted(position for batch in batches for position in batch)
    assert dealt == list(range(start, start + len(dealt)))
    extra = start + len(dealt) - rows
    assert (
        0 <= (-extra if last == "drop" else extra) < (1 if last == "keep" else batch_size * ranks)
    )


@settings(seeded, max_examples=300)
@given(sizes, batch_sizes, rank_counts, lasts | st.just("endless"), st.integers(0, 60))
def test_jumping_steps_is_the_same_as_taking_them(rows, batch_size, ranks, last, steps):
    assume(last != "keep" or can_be_spread(rows, batch_size, ranks))
    schedule, cursor = Schedule(rows, batch_size, 0, ranks, last), Cursor(2, 0)
    assume(schedule.steps_from(0))
    for _ in range(steps):
        cursor = schedule.following(cursor)
    assert schedule.after(Cursor(2, 0), steps) == cursor


def draw(sample, rng):
    return sample | {"draw": rng.integers(2**62)}


def samples_in(batches):
    """Each real row with its random draw."""
    return [
        (int(batch["_id"][i]), int(batch["draw"][i]))
        for batch in batches
        for i in np.flatnonzero(batch.get("_valid", np.ones(len(batch["_id"]))))
    ]


@settings(seeded, max_examples=150)
@given(
    rows=sizes,
    last=lasts,
    weights=st.sampled_from([None, None, "label"]),
    legs=st.lists(st.tuples(batch_sizes, rank_counts, st.integers(0, 8)), min_size=2, max_size=4),
)
def test_resuming_on_other_ranks_repeats_and_skips_nothing(table, rows, last, weights, legs):
    def loader(batch_size, **more):
        options = {"columns": ["_id"], "transforms": [draw], "threads": 1, "queue_size": 1}
        return bw.Loader(table[:rows], batch_size, shuffle=True, weights=weights, **options, **more)

    reference, seen = loader(rows), []
    state, expected = reference.state_dict(), samples_in(reference)
    legs[-1] = (*legs[-1][:2], None)
    for batch_size, ranks, steps in legs:
        assume(last != "drop" or rows >= batch_size * ranks)
        lefts = (rows, rows - state["position"])
        assume(last != "keep" or all(can_be_spread(left, batch_size, ranks) for left in lefts))
        states = []
        for rank in range(ranks):
            share = loader(batch_size, shard=(rank, ranks), last=last)
            share.load_state_dict(state)
            running = iter(share)
            seen += samples_in(islice(running, steps))
            states.append(share.state_dict())
        assert states == states[:1] * ranks
        if (state := states[0])["epoch"]:
            break
    if last == "drop":
        assert rows - len(seen) < batch_size * ranks
        expected = expected[: len(seen)]
    if last == "wrap":
        assert 0 <= len(seen) - rows < max(size * count for size, count, _ in legs)
        while len(expected) < len(seen):
            expected += samples_in(reference)
        expected = expected[: len(seen)]
    assert Counter(seen) == Counter(expected)
    if weights is None and last in ("keep", "pad"):
        assert sorted(row for row, _ in seen) == list(range(rows))


def test_an_endless_loader_resumes_across_epochs_and_ranks(table):
    def loader(batch_size, **options):
        return bw.Loader(table[:10], batch_size, shuffle=True, columns=["_id"], **options)

    first, reference = loader(7, last="endless"), loader(10)
    seen = [row for batch in islice(first, 2) for row in batch["_id"]]
    for rank in range(2):
        share = loader(4, last="endless", shard=(rank, 2))
        share.load_state_dict(first.state_dict())
        seen += [row for batch in islice(share, 2) for row in batch["_id"]]
    assert sorted(seen) == sorted(list(range(10)) * 3)
    assert seen[:14] == [row for _ in range(2) for batch in reference for row in batch["_id"]][:14]
