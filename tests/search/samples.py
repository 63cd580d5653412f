import numpy as np

import batchwell as bw

METRICS = ["cosine", "l2", "dot"]


def clustered(rows, seed=0, dimensions=16):
    """Vectors of 6 intrinsic dimensions, and which of 10 clusters each is in."""
    shape, rng = np.random.default_rng(0), np.random.default_rng(seed + 1)
    centres, lift = 2 * shape.normal(size=(10, 6)), shape.normal(size=(6, dimensions))
    labels = rng.integers(10, size=rows)
    return ((centres[labels] + rng.normal(size=(rows, 6))) @ lift).astype("f4"), labels


def stored(vectors, kind=None, at="memory://"):
    ds = bw.create(at, {"v": kind or bw.Embedding(len(vectors[0]))})
    with ds.write() as w:
        w.extend({"v": vectors})
    return ds


def true_distances(vectors, query, metric):
    vectors, query = np.asarray(vectors, "f8"), np.asarray(query, "f8")
    if metric == "l2":
        return np.linalg.norm(vectors - query, axis=1)
    if metric == "dot":
        return -(vectors @ query)
    return 1 - vectors @ query / np.linalg.norm(vectors, axis=1) / np.linalg.norm(query)


def recall(view, queries, metric, k=10, **options):
    """Of single queries. It also checks that each hit is in view, at its true distance."""
    values = view["v"][:]
    held = ~np.ma.getmaskarray(values).all(1)
    vectors, ids, right = np.asarray(values)[held], view["_id"][:][held], []
    for query in queries:
        hits = view.search("v", query, k, metric=metric, **options)
        truth = true_distances(vectors, query, metric)
        assert len(hits) == min(k, len(ids))
        assert np.isin(hits["_id"][:], ids).all()
        assert (np.diff(hits.distances) >= 0).all()
        found = true_distances(hits["v"][:], query, metric)
        np.testing.assert_allclose(hits.distances, found, rtol=1e-4, atol=1e-6 * abs(found).max())
        assert len(set(hits["_id"][:])) == len(hits) or len(set(ids)) < len(ids)
        right.append((found <= np.sort(truth)[len(hits) - 1] + 1e-9 * abs(found).max()).mean())
    return np.mean(right)
