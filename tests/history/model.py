"""What the history verbs mean, in plain dicts."""

from dataclasses import dataclass, field

ABSENT = object()


@dataclass
class Table:
    names: dict = field(default_factory=dict)
    """From a column's key to its name. A key is its kind and a number."""
    rows: dict = field(default_factory=dict)
    """From an id to its values by key, without the nulls."""

    def copy(self):
        return Table(dict(self.names), {id: dict(row) for id, row in self.rows.items()})

    def key(self, name):
        return next((key for key, other in self.names.items() if other == name), None)

    def set(self, id, key, value):
        self.rows[id].pop(key, None)
        if value is not None:
            self.rows[id][key] = value

    def contents(self):
        ids = sorted(self.rows)
        columns = {name: [self.rows[id].get(key) for id in ids] for key, name in self.names.items()}
        return {"_id": ids, **columns}


def diff(old, new):
    pairs = {key: key for key in new.names if key in old.names}
    for key, name in new.names.items():
        if key not in pairs and old.key(name) and old.key(name) not in new.names:
            pairs[key] = old.key(name)
    both, changed = sorted(old.rows.keys() & new.rows.keys()), {}
    for key, was in pairs.items():
        if ids := [id for id in both if old.rows[id].get(was) != new.rows[id].get(key)]:
            changed[new.names[key]] = ids
    return {
        "added": sorted(new.rows.keys() - old.rows.keys()),
        "removed": sorted(old.rows.keys() - new.rows.keys()),
        "changed": changed,
        "added_columns": {name for key, name in new.names.items() if key not in pairs},
        "dropped_columns": {name for key, name in old.names.items() if key not in pairs.values()},
        "renamed_columns": {
            old.names[was]: new.names[key]
            for key, was in pairs.items()
            if old.names[was] != new.names[key]
        },
    }


def merge(base, ours, theirs, prefer):
    """The result, and whether anything conflicted."""
    conflicts, winner = [], ours if prefer == "ours" else theirs

    def settle(was, our, their):
        if our == their or their == was:
            return our
        if our == was:
            return their
        conflicts.append((our, their))
        return our if prefer == "ours" else their

    def column(table, key, ids):
        return table.names[key], [table.rows[id].get(key) for id in ids]

    pairs, left = [], dict(theirs.names)  # Each is a name, our key and theirs.
    for key, name in ours.names.items():
        twin = theirs.key(name)
        if key in left:
            pairs.append([settle(base.names.get(key), name, left.pop(key)), key, key])
        elif key not in base.names and twin and twin not in base.names | ours.names:
            del left[twin]
            same_kind = key[0] == twin[0]
            pairs.append(
                [name, *((key, twin) if same_kind else settle(0, (key, None), (None, twin)))]
            )
        else:
            pairs.append([name, key, None])
    pairs += [[name, None, key] for key, name in left.items()]
    for pair in pairs[:]:
        side, key = (ours, pair[1]) if pair[1] else (theirs, pair[2])
        if key in base.names and None in pair:
            ids = sorted(side.rows.keys() & base.rows.keys())
            sides = [column(side, key, ids), ABSENT][:: 1 if side is ours else -1]
            if settle(column(base, key, ids), *sides) is ABSENT:
                pairs.remove(pair)
    if len({name for name, *_ in pairs}) < len(pairs):
        conflicts.append("names")
        place = 1 if prefer == "ours" else 2
        for pair in pairs:
            pair[0] = winner.names.get(pair[place], pair[0])
        taken = {pair[0] for pair in pairs if pair[place]}
        pairs = [pair for pair in pairs if pair[place] or pair[0] not in taken]
    if not pairs:
        return winner.copy(), True
    result = Table({our or their: name for name, our, their in pairs})
    for id in ours.rows.keys() | theirs.rows.keys():
        was, our, their = (table.rows.get(id) for table in (base, ours, theirs))
        if was is not None and None in (our, their):
            kept, place = (our, 1) if their is None else (their, 2)
            keys = [pair[place] for pair in pairs if pair[place] in base.names]
            if all(was.get(key) == kept.get(key) for key in keys):
                continue
            conflicts.append(id)
            if id not in winner.rows:
                continue
        result.rows[id] = {}
        for _, a, b in pairs:
            values = [
                row.get(key) for row, key in [(our, a), (their, b)] if row is not None and key
            ]
            if len(values) == 2:
                values = [settle(ABSENT if was is None else was.get(a), *values)]
            result.set(id, a or b, values[0] if values else None)
    return result, bool(conflicts)
