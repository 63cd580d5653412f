"""Vector search beside hnswlib, Lance and faiss: python benchmarks/search.py [--rows N]

The real vectors are Fashion-MNIST's pixels (apt install dataset-fashion-mnist), searched by l2 for
its test images. The generated ones are searched by cosine. Recall is judged by faiss's flat index.
"""

import argparse
import gzip
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from harness import compare, race

import batchwell as bw

K, QUERIES, INTRINSIC = 10, 500, 24


def fashion(folder, rows):
    def read(name, header_bytes):
        with gzip.open(folder / name) as file:
            return np.frombuffer(file.read(), np.uint8, offset=header_bytes)

    train, test = (
        read(f"{s}-images-idx3-ubyte.gz", 16).reshape(-1, 784) for s in ("train", "t10k")
    )
    labels = read("train-labels-idx1-ubyte.gz", 8)
    spare = test[QUERIES:][: len(train[:rows]) // 10]
    return *(part.astype("f4") for part in (train[:rows], spare, test[:QUERIES])), labels[:rows]


def generated(rows, dimensions):
    """Unit vectors: 1,000 overlapping clusters of unequal size, in 10 classes and `INTRINSIC`
    dimensions, bent into more by a random network, with noise in all of them."""
    rng, count = np.random.default_rng(0), rows + rows // 10 + QUERIES
    normal = partial(rng.standard_normal, dtype="f4")
    clusters = rng.choice(1000, count, p=rng.dirichlet(np.ones(1000)))
    centres = normal((10, INTRINSIC))[np.arange(1000) % 10] + normal((1000, INTRINSIC))
    inner, outer = normal((INTRINSIC, 256)) / (3 * INTRINSIC) ** 0.5, normal((256, dimensions)) / 10
    vectors = np.empty((count, dimensions), "f4")
    for at in range(0, count, 50_000):
        latent = centres[clusters[at : at + 50_000]]
        bent = np.tanh((latent + normal(latent.shape)) @ inner) @ outer
        bent += 0.1 * normal(bent.shape)
        vectors[at : at + 50_000] = bent / np.linalg.norm(bent, axis=1, keepdims=True)
    return *np.split(vectors, [rows, count - QUERIES]), clusters[:rows] % 10


def flat_index(vectors, metric):
    import faiss

    index = (faiss.IndexFlatL2 if metric == "l2" else faiss.IndexFlatIP)(vectors.shape[1])
    index.add(vectors)
    return index


def recall(found, truth):
    return np.mean(
        [np.isin(right[right >= 0], ids).mean() for ids, right in zip(found, truth, strict=True)]
    )


def judge(title, view, vectors, queries, metric):
    """Prints the recall and the speed of single queries. Ids are positions in `vectors`."""
    ids = view["_id"][:]
    truth = flat_index(vectors[ids], metric).search(queries, K)[1]
    truth = np.where(truth < 0, -1, ids[truth])
    for query in queries[:20]:
        view.search("vector", query, K)
    began = time.perf_counter()
    hits = [view.search("vector", query, K) for query in queries]
    each_ms = (time.perf_counter() - began) / len(queries) * 1e3
    found = recall([one["_id"][:] for one in hits], truth)
    print(f"  recall@10, {title:<36}{found:>7.3f}  (at least 0.95){each_ms:>9.3f} ms", flush=True)
    return found, truth


def judge_filters(ds, vectors, queries, labels, metric):
    rng = np.random.default_rng(1)
    along = vectors @ rng.standard_normal(vectors.shape[1], "f4")
    for share in (0.5, 0.01, 0.0001):
        count = max(round(share * len(ds)), 1)
        for kind, order in (
            ("at random", rng.permutation(len(ds))),
            ("to one side", along.argsort()),
        ):
            view = ds[np.sort(order[:count])]
            judge(f"{share:.2%} of rows, {kind}", view, vectors, queries, metric)
    judge("five classes of ten", ds[labels < 5], vectors, queries, metric)
    judge("one class", ds[labels == 8], vectors, queries, metric)


def judge_edits(ds, vectors, spare, queries, metric):
    edited = np.random.default_rng(2).choice(len(ds), len(spare), replace=False)
    with ds.write() as writer:
        writer.update(edited, {"vector": spare})
    vectors[edited] = spare
    judge("10% of rows edited", ds, vectors, queries, metric)
    timed("refresh", ds.create_index, "vector")
    judge("edited, then refreshed", ds, vectors, queries, metric)


def timed(title, work, *arguments, **options):
    began = time.perf_counter()
    work(*arguments, **options)
    print(f"  {title}: {time.perf_counter() - began:.1f} s", flush=True)


def lance_search(table, options, query):
    nearest = {"column": "vector", "q": query, "k": K, **options}
    return table.to_table(["_distance"], nearest=nearest, with_row_id=True)["_rowid"].to_numpy()


def lance_options(path, vectors, queries, metric, truth, wanted):
    """Builds Lance's graph as ours is built, and finds its least effort that gives our recall."""
    import lance
    import pyarrow as pa

    column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    table = lance.write_dataset(pa.table({"vector": column}), path, max_rows_per_file=len(vectors))
    shape = {"num_partitions": 1, "m": 16, "ef_construction": 100}
    timed("Lance's build", table.create_index, "vector", "IVF_HNSW_SQ", metric=metric, **shape)
    # Refining reads the rows, and makes up for quantising them.
    ladder = [{"ef": ef} for ef in (10, 12, 16, 20, 24, 32, 48, 64, 96, 128, 192, 256)]
    for options in [*ladder, *(step | {"refine_factor": 2} for step in ladder[3:])]:
        found = recall([lance_search(table, options, query) for query in queries], truth)
        if found >= wanted - 0.005:
            break
    print(f"  Lance with {options} has recall {found:.3f}", flush=True)
    return options


def each(search, queries):
    """`queries` may be batches of them."""
    count = queries.size // queries.shape[-1]
    return lambda: [search(query) for query in queries] and count


def ours(path, queries, **options):
    return each(partial(bw.open(path).search, "vector", k=K, **options), queries)


def bare(path, queries):
    """The very graph that we search, at the same effort, and so the same recall."""
    from batchwell.store.search.graph import Graph

    snapshot = bw.open(path).source
    index = snapshot.root.columns["vector"].index
    graph = Graph.load(snapshot.storage, index, queries.shape[1]).native
    graph.ef = round(index["effort"])
    return each(partial(graph.knn_query, k=K), queries)


def by_lance(path, options, queries):
    import lance

    return each(partial(lance_search, lance.dataset(path), options), queries)


def by_faiss(path, metric, batches):
    return each(partial(flat_index(bw.open(path)["vector"][:], metric).search, k=K), batches)


def time_queries(path, lance_path, options, queries, metric):
    singles, batch = queries[:10, None], queries[None]
    contestants = {
        "a query": partial(ours, path, queries),
        "a query, bare hnswlib": partial(bare, path, queries),
        "a query, Lance": partial(by_lance, lance_path, options, queries[:200]),
        "an exact query": partial(ours, path, singles[:, 0], exact=True),
        "an exact query, faiss": partial(by_faiss, path, metric, singles),
        "exact, in a batch": partial(ours, path, batch, exact=True),
        "exact, in a batch, faiss": partial(by_faiss, path, metric, batch),
    }
    rates = race(contestants, rounds=3, seconds=0.7)
    compare("a query / Lance", rates["a query"], rates["a query, Lance"], "at least 5")
    compare("a query / hnswlib", rates["a query"], rates["a query, bare hnswlib"], "at least 0.67")
    for name in ("an exact query", "exact, in a batch"):
        compare(f"{name} / faiss", rates[name], rates[f"{name}, faiss"], "at least 1")


def run(title, metric, vectors, spare, queries, labels):
    print(f"{title}: {len(vectors):,} vectors of {vectors.shape[1]}, by {metric}", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        path, lance_path = Path(scratch, "ours"), Path(scratch, "lance")
        ds = bw.create(path, {"vector": bw.Embedding(vectors.shape[1])})
        with ds.write() as writer:
            writer.extend({"vector": vectors})
        timed("build", ds.create_index, "vector", metric=metric)
        print(f"  it chose an effort of {ds.source.root.columns['vector'].index['effort']}")
        wanted, truth = judge("all rows", ds, vectors, queries, metric)
        judge_filters(ds, vectors, queries, labels, metric)
        options = lance_options(lance_path, vectors, queries, metric, truth, wanted)
        time_queries(path, lance_path, options, queries, metric)
        judge_edits(ds, vectors, spare, queries, metric)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="generated ones; 0 for none")
    parser.add_argument("--dimensions", type=int, default=128)
    parser.add_argument("--fashion-rows", type=int, default=60_000, help="0 for none")
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    args = parser.parse_args()
    if args.fashion_rows:
        run("Fashion-MNIST", "l2", *fashion(args.data, args.fashion_rows))
    if args.rows:
        run("Generated", "cosine", *generated(args.rows, args.dimensions))
