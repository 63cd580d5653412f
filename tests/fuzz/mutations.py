"""Small random changes to bytes, and to JSON."""

import copy
import math

ODD_NUMBERS = [0, 1, -1, 2, 255, 65536, 65537, 2**31, 2**32, 2**40, 2**61, 2**63, 2**64, -(2**63)]
ODD_VALUES = [None, True, 0.5, 1e308, math.inf, math.nan, "", "x", "../x", "\0", "\ud800", [], {}]


def pick(rng, items):
    return items[rng.integers(len(items))]


def mutated(rng, data, start=0, end=None):
    """`data` with a few bytes changed, added or removed between `start` and `end`."""
    data, end = bytearray(data), len(data) if end is None else end
    for at in rng.integers(start, max(end, start + 1), rng.choice([1, 1, 1, 2, 5])).tolist():
        at, byte = min(at, len(data) - 1), int(rng.choice([0, 1, 0xFF, *rng.integers(256, size=3)]))
        match rng.integers(8) if data else 0:
            case 0:
                data.insert(at, byte)
            case 1:
                del data[at]
            case 2 | 3 | 4:
                data[at] = byte
            case _:
                data[at] ^= 1 << int(rng.integers(8))
    return bytes(data)


def slots(value):
    """Every (container, key) under `value`."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


def changed(rng, value):
    """A copy of `value` in which a part or two are replaced, nudged, removed or repeated."""
    top = [copy.deepcopy(value)]
    for _ in range(rng.choice([1, 1, 1, 2])):
        holder, key = pick(rng, places := list(slots(top)))
        old = holder[key]
        match rng.integers(9):
            case 0 if holder is not top:
                del holder[key]
            case 1 if isinstance(holder, list) and holder is not top:
                holder.insert(key, copy.deepcopy(old))
            case 2 | 3:
                alike = [h[k] for h, k in places if type(h[k]) is type(old)]
                holder[key] = copy.deepcopy(pick(rng, alike))
            case 4 | 5 if type(old) is int:
                holder[key] = old + pick(rng, [-1, 1, -2, 8, old, -2 * old])
            case 4 | 5 if isinstance(old, str):
                holder[key] = mutated(rng, old.encode(errors="ignore")).decode(errors="ignore")
            case 6 | 7:
                holder[key] = pick(rng, ODD_NUMBERS)
            case _:
                holder[key] = copy.deepcopy(pick(rng, ODD_VALUES))
    return top[0]
