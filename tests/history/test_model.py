"""Random edits, branches, merges and clean-ups, from stale handles too, against a plain model."""

import itertools
import os
import random
from datetime import timedelta

import pytest
from history import model
from history.doing import contents
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

import batchwell as bw
from batchwell.store.format import reader

EXAMPLES = int(os.environ.get("BATCHWELL_EXAMPLES", 0))
"""Set it for a longer run, with new cases."""
TYPES = {
    "label": (bw.Label(chunk_bytes=24), ["ant", "bee", "cat", "dog"]),
    "text": (bw.Text(chunk_bytes=4), ["", "a", "bb"]),
    "number": (bw.Array("int32", chunk_bytes=12), [-7, 0, 1, 70_000]),
    "pair": (bw.Array("float32", (2,)), [[0.0, 1.0], [2.5, 3.0]]),
}
NAMES = st.sampled_from("abcde")
NUMBER = st.integers(0, 1000)
NUMBERS = st.lists(NUMBER, min_size=1, max_size=5)
EDIT = st.one_of(
    st.tuples(
        st.sampled_from(["append", "append", "update", "update", "update", "delete"]), NUMBERS
    ),
    st.tuples(st.just("update"), NUMBERS),
    st.tuples(st.sampled_from(["add", "add", "drop", "rename", "clear"]), NUMBERS, NAMES),
)


def pick(items, number):
    items = list(items)
    return items[number % len(items)]


def value(key, number):
    return pick([*TYPES[key[0]][1], None], number)


class History(RuleBasedStateMachine):
    @initialize()
    def create(self):
        self.keys = itertools.count()
        names = {self.key(kind): name for kind, name in zip(TYPES, "abc", strict=False)}
        self.ds = bw.create("memory://", {name: TYPES[key[0]][0] for key, name in names.items()})
        self.storage, self.handles = self.ds.source.storage, [self.ds]
        self.tables, self.parents, self.dropped = {0: model.Table(names)}, {0: []}, set()
        self.branches, self.tags, self.views = {"main": 0}, {}, {}
        self.entries, self.next_id = 1, 0
        self.write(0, [("append", [0, 1, 2, 3, 5])])
        self.branch(1)

    def key(self, kind):
        return kind, next(self.keys)

    def kept(self, number):
        return pick(sorted(self.tables.keys() - self.dropped, reverse=True), number)

    def handle(self, number):
        self.handles = [ds for ds in self.handles if ds.version not in self.dropped][-4:]
        fresh = [bw.open(self.storage, branch) for branch in self.branches]
        return pick(self.handles + fresh, number)

    def landed(self, ds, table, *merged):
        assert ds.version == self.entries
        self.tables[ds.version] = table
        self.parents[ds.version] = [self.branches[ds.branch_name], *merged]
        self.branches[ds.branch_name] = ds.version
        self.entries += 1
        assert contents(ds) == table.contents()

    def ancestors(self, version):
        found = {version}
        for number in range(version, -1, -1):
            found.update(self.parents[number] if number in found else ())
        return found

    def edit(self, w, draft, new_rows, base_ids, verb, numbers, name=None):
        """Does one thing to the writer and to the draft, and says whether it edits the base."""
        key = pick(draft.names, numbers[0])
        rows = [number % len(base_ids) for number in numbers] if base_ids else []
        if verb == "append":
            rows = [{key: value(key, n + key[1]) for key in draft.names} for n in numbers]
            w.extend({name: [row[key] for row in rows] for key, name in draft.names.items()})
            new_rows += rows
            return False
        if verb == "update" and rows:
            values = [value(key, number // 7) for number in numbers]
            w.update(rows, {draft.names[key]: values})
            for row, one in zip(rows, values, strict=True):
                if base_ids[row] in draft.rows:
                    draft.set(base_ids[row], key, one)
        elif verb == "delete" and rows:
            w.delete(rows[:2])
            draft.rows = {
                id: row for id, row in draft.rows.items() if base_ids.index(id) not in rows[:2]
            }
        elif verb == "add" and not draft.key(name):
            draft.names[key := self.key(pick(TYPES, numbers[0]))] = name
            values = [value(key, id + numbers[-1]) for id in base_ids] if numbers[1:] else None
            w.add_column(name, TYPES[key[0]][0], values)
            for id, one in zip(base_ids, values or (), strict=False):
                if id in draft.rows:
                    draft.set(id, key, one)
        elif verb == "drop" and len(draft.names) > 1:
            w.drop_column(draft.names.pop(key))
            for id in draft.rows:
                draft.set(id, key, None)
        elif verb == "rename" and not draft.key(name):
            w.rename_column(draft.names[key], name)
            draft.names[key] = name
        elif verb == "clear" and numbers[0] % 3 == 1:
            w.clear()
            for items in draft.rows, new_rows, base_ids:
                items.clear()
        else:
            return False
        return True

    @rule(handle=NUMBER, edits=st.lists(EDIT, min_size=1, max_size=3))
    def write(self, handle, edits):
        ds = self.handle(handle)
        base, tip = self.tables[ds.version], self.tables[self.branches[ds.branch_name]]
        draft, new_rows, ids, raised = base.copy(), [], sorted(base.rows), False
        try:
            with ds.write() as w:
                edited = [self.edit(w, draft, new_rows, ids, *edit) for edit in edits]
        except bw.ConflictError:
            raised = True
        table, conflict = draft, w.cleared and tip is not base
        if tip is not base and not conflict:
            table, conflict = model.merge(base, tip, draft, "ours")
        for id, row in enumerate(new_rows, self.next_id):
            table.rows[id] = {}
            for key in row.keys() & draft.names.keys():
                target = key if key in table.names else table.key(draft.names[key])
                conflict |= target is None or target[0] != key[0]
                table.set(id, target, row[key])
        assert raised == conflict
        if not raised and (new_rows or any(edited)):
            self.next_id += len(new_rows)
            self.landed(ds, table)

    @rule(handle=NUMBER, other=NUMBER, prefer=st.sampled_from([None, "ours", "theirs"]))
    def merge(self, handle, other, prefer):
        ds = self.handle(handle)
        ours = self.branches[ds.branch_name]
        theirs = pick(self.branches.values(), other) if other % 3 else self.kept(other)
        common = self.ancestors(ours) & self.ancestors(theirs)
        bases = common.difference(*(self.ancestors(one) - {one} for one in common))
        if bases == {theirs}:
            ds.merge(theirs)
            assert ds.version == ours
        elif bases & self.dropped:
            assert theirs not in self.branches.values()
            with pytest.raises(bw.NotFoundError, match="dropped by gc"):
                ds.merge(theirs)
        elif len(bases) == 1:
            tables = (self.tables[version] for version in (*bases, ours, theirs))
            table, conflict = model.merge(*tables, prefer or "ours")
            if conflict and not prefer:
                with pytest.raises(bw.ConflictError, match="Nothing was written"):
                    ds.merge(theirs)
            else:
                ds.merge(theirs, prefer=prefer)
                self.landed(ds, table, theirs)

    @rule(handle=NUMBER, version=NUMBER)
    def restore(self, handle, version):
        ds, version = self.handle(handle), self.kept(version)
        if ds.version == self.branches[ds.branch_name]:
            ds.restore(version)
            self.landed(ds, self.tables[version].copy())
        else:
            with pytest.raises(bw.ConflictError, match="unseen"):
                ds.restore(version)

    @rule(handle=NUMBER, everything=st.booleans())
    def compact(self, handle, everything):
        ds = self.handle(handle)
        before, tip = ds.version, self.branches[ds.branch_name]
        ds.compact(everything=everything)
        if ds.version != before:
            self.landed(ds, self.tables[tip].copy())

    @rule(branch=NUMBER)
    def keep_a_handle(self, branch):
        self.handles.append(bw.open(self.storage, pick(self.branches, branch)))

    @rule(version=NUMBER)
    def branch(self, version):
        if len(self.branches) < 3:
            name, version = f"b{self.entries}", self.kept(version - 1)
            self.handles.append(bw.open(self.storage, version).branch(name))
            self.branches[name], self.entries = version, self.entries + 1

    @rule(version=NUMBER, name=st.sampled_from(["t", "u"]))
    def tag(self, version, name):
        ds = bw.open(self.storage, self.kept(version))
        ds.tag(name, replace=True)
        self.entries += self.tags.get(name) != ds.version
        self.tags[name] = ds.version

    @rule(version=NUMBER, column=NUMBER, number=NUMBER, save=st.booleans())
    def filter(self, version, column, number, save):
        ds = bw.open(self.storage, self.kept(version))
        table = self.tables[ds.version]
        key = pick(table.names, column)
        wanted, name = value(key, number), table.names[key]
        if key[0] == "pair" or (key[0] == "label" and wanted not in ds.schema[name].names):
            wanted = None
        view = ds.filter(f"{name} is None" if wanted is None else f"{name} == {wanted!r}")
        rows = {id: row for id, row in table.rows.items() if row.get(key) == wanted}
        expected = model.Table(table.names, rows).contents()
        assert contents(view) == expected
        if save:
            ds.save_view("v", view, replace=True)
            self.views["v"], self.entries = (ds.version, expected), self.entries + 1

    @rule(old=NUMBER, new=NUMBER)
    def diff(self, old, new):
        old, new = self.kept(old), self.kept(new)
        found = bw.open(self.storage, new).diff(old)
        assert model.diff(self.tables[old], self.tables[new]) == {
            "added": found.added.tolist(),
            "removed": found.removed.tolist(),
            "changed": {name: ids.tolist() for name, ids in found.changed.items()},
            "added_columns": set(found.added_columns),
            "dropped_columns": set(found.dropped_columns),
            "renamed_columns": found.renamed_columns,
        }

    @rule(keep_last=st.sampled_from([None, 2, 6]))
    def gc(self, keep_last):
        ds, options = bw.open(self.storage), {"keep_last": keep_last, "grace": timedelta(0)}
        before = dict(self.storage.objects)
        planned = ds.gc(**options, dry_run=True)
        assert self.storage.objects == before
        assert ds.gc(**options) == planned
        assert before.keys() - self.storage.objects.keys() == set(planned.objects)
        named = [*self.branches.values(), *self.tags.values(), *(v for v, _ in self.views.values())]
        assert set(named).isdisjoint(planned.versions)
        assert keep_last or not planned.versions
        self.dropped.update(planned.versions)
        self.entries += bool(planned.versions or planned.objects)

    @invariant()
    def names_are_right(self):
        assert (self.ds.branches(), self.ds.tags()) == (self.branches, self.tags)

    def teardown(self):
        for version, table in getattr(self, "tables", {}).items():
            if version in self.dropped:
                with pytest.raises(bw.NotFoundError, match="dropped by gc"):
                    bw.open(self.storage, version)
                continue
            ds = bw.open(self.storage, version)
            assert contents(ds) == table.contents()
            assert [line.version for line in ds.log()] == sorted(self.ancestors(version))[::-1]
        for name, version in (self.branches | self.tags).items():
            assert bw.open(self.storage, name).version == version
        for name, (_, expected) in self.views.items():
            assert contents(self.ds.view(name)) == expected
        assert bw.open(self.storage).verify() == []


def test_any_history_agrees_with_the_model(monkeypatch, tiny_limits):
    monkeypatch.setattr(reader, "MANY_CELLS", 2)
    chosen = settings(
        max_examples=EXAMPLES or 50,
        derandomize=not EXAMPLES,
        stateful_step_count=40,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(History, settings=chosen)


@pytest.mark.parametrize("seed", range(max(EXAMPLES // 5, 10)))
def test_so_does_one_that_is_all_races_and_merges(seed, tiny_limits):
    """Hypothesis favours small cases, in which two sides seldom change the same thing."""
    chance, history = random.Random(seed), History()
    verbs = ["update"] * 5 + ["append", "delete", "add", "add", "drop", "rename", "rename"]

    def number():
        return chance.randrange(1000)

    def edit():
        numbers = [number() for _ in range(chance.randint(1, 3))]
        return chance.choice(verbs), numbers, chance.choice("abcde")

    history.create()
    for _ in range(60):
        history.keep_a_handle(number())
        history.write(number(), [edit() for _ in range(chance.randint(1, 2))])
        if chance.random() < 0.4:
            history.merge(number(), number(), chance.choice([None, "ours", "theirs"]))
        if chance.random() < 0.1:
            chance.choice([history.compact, history.restore])(number(), number() % 2)
        history.diff(number() % 9, number() % 9)
    history.teardown()
