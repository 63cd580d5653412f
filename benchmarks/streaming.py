"""A cold, shuffled epoch from a bucket 30 ms away: python benchmarks/streaming.py FOLDER [PHOTOS]

Each epoch is a new process on one core. MinIO and the proxy that delays it share another.
"""

import io
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from harness import compare, memory_bytes, photo_folder
from recipe import SIDE

import batchwell as bw

TESTS = Path(__file__).parents[1] / "tests/cloud"
sys.path.append(str(TESTS))
from proxy import counts_at  # noqa: E402
from servers import DUMMY_ENVIRONMENT, minio_server  # noqa: E402

BATCH, CLASSES, ROUNDS, PEER_S = 64, 100, 3, 15
BUCKET = "s3://public"


def batchwell(location):
    from batchwell import transforms as T
    from batchwell.layers.torch import batches

    def epoch(data):
        steps = [T.RandomResizedCrop(SIDE), T.RandomFlip()]
        loader = bw.Loader(data, BATCH, shuffle=True, columns=["image", "label"], transforms=steps)
        return (batch["label"] for batch in batches(loader))

    for file in Path(location).glob("data/*"):  # A local copy is read from the page cache.
        file.read_bytes()
    bw.open(location)
    list(epoch(bw.open(Path(os.environ["SCRATCH"], "local.well"))[:BATCH]))  # Loads the kernels.
    return lambda: epoch(bw.open(location))


def augmented(jpeg, label):
    import torch
    from torchvision.io import decode_jpeg
    from torchvision.transforms import v2

    image = decode_jpeg(torch.frombuffer(bytearray(jpeg), dtype=torch.uint8), mode="RGB")
    return v2.RandomHorizontalFlip()(v2.RandomResizedCrop(SIDE)(image)), int(label)


def labels_of(make_loader):
    import torchvision  # noqa: F401 (imports are not timed)

    return lambda: (labels for _, labels in make_loader())


def webdataset(shards, workers):
    import webdataset as wds
    from torch.utils.data import DataLoader

    urls = [f"{os.environ['AWS_ENDPOINT_URL']}/public/shards/{name}" for name in shards]
    samples = wds.WebDataset(urls, shardshuffle=len(urls)).shuffle(1000)
    samples = samples.map(lambda sample: augmented(sample["jpg"], sample["cls"]))
    return labels_of(lambda: DataLoader(samples, BATCH, num_workers=workers))


def litdata(workers):
    import litdata as ld

    ld.streaming.downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # It has no such option.

    class Photos(ld.StreamingDataset):
        def __getitem__(self, index):
            return augmented(*super().__getitem__(index))

    def loader():
        cache = tempfile.mkdtemp(dir=os.environ["SCRATCH"])
        options = {"endpoint_url": os.environ["AWS_ENDPOINT_URL"]}
        photos = Photos(f"{BUCKET}/litdata", cache, shuffle=True, storage_options=options)
        return ld.StreamingDataLoader(photos, batch_size=BATCH, num_workers=workers)

    return labels_of(loader)


def lance(workers):
    """Threads fetch whole batches ahead, which spares it starting processes."""
    from collections import deque
    from concurrent.futures import ThreadPoolExecutor

    import lance
    from torch.utils.data import default_collate

    def loader():
        table = lance.dataset(f"{BUCKET}/photos.lance")
        rows, ahead = np.random.default_rng(0).permutation(table.count_rows()), deque()
        with ThreadPoolExecutor(workers) as pool:
            for at in range(0, len(rows) + workers * BATCH, BATCH):
                if at < len(rows):
                    ahead.append(pool.submit(table.take, rows[at : at + BATCH]))
                if at >= workers * BATCH:
                    taken = ahead.popleft().result().to_pydict()
                    yield default_collate(list(map(augmented, taken["image"], taken["label"])))

    return labels_of(loader)


def _run(contestant, limit_s, pipe):
    os.setpgid(0, 0)  # So that its workers can be ended with it.
    multiprocessing.set_start_method("fork", force=True)
    epoch, batches = contestant(), []
    began = time.perf_counter()
    for labels in epoch():
        batches.append(np.array(labels))
        if (elapsed := time.perf_counter() - began) > limit_s:
            break
    peak_mb = memory_bytes("VmHWM") / 1e6
    classes = statistics.mean(len(set(labels)) for labels in batches if len(labels) == BATCH)
    pipe.send((sum(map(len, batches)) / elapsed, classes, peak_mb))
    os.killpg(0, 9)


def cold_epoch(contestant, limit_s):
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_run, args=(contestant, limit_s, theirs))
    process.start()
    theirs.close()
    result = ours.recv()
    process.join()
    return result


def _litdata_item(pair):
    return pair[0].read_bytes(), pair[1]


def store_everywhere(files, labels, scratch):
    """The same photos, sorted by class, in each format. Gives the shards and our stored size."""
    import boto3
    import lance
    import litdata as ld
    import pyarrow as pa

    for location in scratch / "local.well", f"{BUCKET}/photos.well":
        ds = bw.create(location, {"image": bw.Image(), "label": bw.Label()})
        with ds.write() as writer:
            writer.extend({"image": files, "label": labels})
    ds = bw.open(scratch / "local.well")
    ds.export(scratch / "shards", format="webdataset", shard_size="64MB")
    lance.write_dataset(pa.RecordBatchReader.from_stream(ds), scratch / "photos.lance")
    pairs = list(zip(files, labels.tolist(), strict=True))
    ld.optimize(_litdata_item, pairs, str(scratch / "litdata"), chunk_bytes="64MB", num_workers=1,
                reorder_files=False, verbose=False)  # fmt: skip
    client, shards = boto3.client("s3"), sorted(p.name for p in scratch.glob("shards/*.tar"))
    for name in "shards", "photos.lance", "litdata":
        for file in filter(Path.is_file, (scratch / name).rglob("*")):
            with io.FileIO(file) as body:
                client.put_object(Bucket="public", Key=str(file.relative_to(scratch)), Body=body)
            file.unlink()
    os.sync()
    return shards, sum(listed.size for listed in ds.source.storage.listing())


def main(photos, count, scratch):
    ours, servers = sorted(os.sched_getaffinity(0))[:2]
    files = photo_folder(photos, scratch, 1)[1]
    files = [files[number % len(files)] for number in range(count)]
    os.environ |= DUMMY_ENVIRONMENT | {"SCRATCH": str(scratch), "PYTHONWARNINGS": "ignore"}
    os.environ |= {"AWS_REGION": "us-east-1", "AWS_ALLOW_HTTP": "true"}
    os.sched_setaffinity(0, {servers})
    with minio_server(scratch) as port:
        command = [sys.executable, TESTS / "proxy.py", str(port), "--delay-s", "0.03"]
        proxy = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        try:
            os.sched_setaffinity(0, {ours})
            os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{port}"
            shards, size = store_everywhere(files, np.arange(count) * CLASSES // count, scratch)
            os.environ["AWS_ENDPOINT_URL"] = url = proxy.stdout.readline().strip()
            race(url, shards, size, scratch)
        finally:
            proxy.kill()


def race(url, shards, size, scratch):
    contestants = {
        "batchwell, from a disk": partial(batchwell, scratch / "local.well"),
        "batchwell": partial(batchwell, f"{BUCKET}/photos.well"),
        "peer: WebDataset, 2 workers": partial(webdataset, shards, 2),
        "peer: LitData, 1 worker": partial(litdata, 1),
        "peer: LitData, 2 workers": partial(litdata, 2),
        "peer: Lance, 4 batches ahead": partial(lance, 4),
    }
    results, read = {name: [] for name in contestants}, []
    for _ in range(ROUNDS):
        for name, contestant in contestants.items():
            before = counts_at(url)["bytes_down"]
            results[name].append(cold_epoch(contestant, PEER_S if "peer" in name else 1e9))
            read += [counts_at(url)["bytes_down"] - before] * (name == "batchwell")
    rates = {name: [rate for rate, *_ in found] for name, found in results.items()}
    for name, found in results.items():
        rate, classes, peak_mb = np.median(found, 0)
        spread = f"{min(rates[name]):,.0f} to {max(rates[name]):,.0f}"
        memory = "" if "peer" in name else f", peak {peak_mb:,.0f} MB"
        print(f"{name:<32}{rate:>8,.0f} /s ({spread}), {classes:.1f} classes a batch{memory}")
    best = max((r for name, r in rates.items() if "peer" in name), key=statistics.median)
    compare("bucket / disk", rates["batchwell"], rates["batchwell, from a disk"], "0.85")
    compare("bucket / fastest peer", rates["batchwell"], best, "2")
    compare("bytes read / bytes stored", read, [size], "at most 1.1")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 20_000, Path(temporary))
