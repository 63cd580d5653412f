"""A checkpoint store's versions: finding, listing, verifying and dropping them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from batchwell.store.checkpoints.manifest import Manifest
from batchwell.store.checkpoints.paths import DatasetVersion, named_tensors
from batchwell.store.checkpoints.reading import read_or_explain
from batchwell.store.checkpoints.tensors import Block
from batchwell.store.checkpoints.tree import decode_plain
from batchwell.store.errors import (
    CorruptDataError,
    Error,
    ExistsError,
    MissingObjectError,
    NotFoundError,
    OptionError,
    suggest,
)
from batchwell.store.format import log
from batchwell.store.format.log import Entry
from batchwell.store.format.packs import Span
from batchwell.store.format.parsing import expect, expect_counts, parsing
from batchwell.store.history import gc, refs
from batchwell.store.history.landing import check_vacant
from batchwell.store.storage import Storage

KIND = "checkpoint store"
GRACE = timedelta(hours=6)
"""Shorter than a dataset's, since each kill in the middle of a save may leave a whole model."""


class Checkpoint(NamedTuple):
    """What the log says of one version."""

    version: int
    time: datetime
    tags: list[str]
    metrics: dict[str, float]
    datasets: list[DatasetVersion]
    """What the loaders in its state were reading."""
    size_bytes: int
    added_bytes: int
    """The part of its tensors' size that it does not share."""
    message: str

    @classmethod
    def of(cls, entry: Entry, last: Entry) -> "Checkpoint":
        root = entry.root or {}
        tags = sorted(tag for tag, version in last.state.tags.items() if version == entry.version)
        with parsing(f"The root of version {entry.version}"):
            metrics = {name: decode_plain(value) for name, value in root["metrics"].items()}
            expect(all(type(value) in (int, float) for value in metrics.values()), "numbers")
            datasets = [DatasetVersion(*dataset) for dataset in root["datasets"]]
            expect_counts(*(sizes := (root["size_bytes"], root["added_bytes"])))
        return cls(entry.version, entry.time, tags, metrics, datasets, *sizes, entry.message)


class Damage(NamedTuple):
    version: int
    tensor: str | None
    """None where the version's manifest or log entry is what is damaged."""
    message: str


def last_entry(storage: Storage) -> Entry | None:
    """None where a store has yet to be made. It refuses a place that holds anything else."""
    try:
        last = log.last_entry(storage)
    except NotFoundError:
        try:
            check_vacant(storage)
        except ExistsError:
            if log.read_entry(storage, 0) is None:
                raise
            return last_entry(storage)  # Another process has just made it.
        return None
    if last.state.kind != KIND:
        raise OptionError(f"{storage.location} is a {last.state.kind}, not a {KIND}.")
    return last


def find(storage: Storage, name: refs.VersionName | None, asof: datetime | None) -> refs.Found:
    if log.read_entry(storage, 0) is None:
        raise NotFoundError(
            f"There is no checkpoint at {storage.location}. On a first run, `latest` is None."
        )
    try:
        found = refs.find(storage, KIND, name, asof)
    except NotFoundError:
        tags = log.last_entry(storage).state.tags
        if not isinstance(name, str) or name.isdecimal() or name in tags or asof:
            raise
        hint = suggest(name, tags) if tags else "It has none."
        raise NotFoundError(f"{storage.location} has no tag {name!r}. {hint}") from None
    if not found.entry.root:
        which = f"as of {asof}" if asof else "yet" if name is None else f"{name!r}"
        raise NotFoundError(f"{storage.location} has no checkpoint {which}.")
    return found


@contextmanager
def opened(storage: Storage, entry: Entry) -> Iterator[Manifest]:
    """A version's manifest. In the block, what `gc` took meanwhile is not mistaken for damage."""
    try:
        yield Manifest.read(storage, entry.root or {})
    except (CorruptDataError, MissingObjectError) as error:
        with suppress(CorruptDataError):
            refs.check_kept(storage, log.last_entry(storage), entry.version)
        raise CorruptDataError(f"Version {entry.version}: {error}") from None


def kept_numbers(last: Entry) -> Iterator[int]:
    """The entries that `gc` has not dropped, newest first."""
    above = last.version + 1
    for first, end in [*reversed(last.state.dropped), (0, 0)]:
        yield from range(above - 1, end - 1, -1)
        above = first


def verify(storage: Storage, versions: list[int]) -> list[Damage]:
    """It reads a tensor once, however many of the versions have it."""
    storage, found = storage.uncached(), list[Damage]()
    verdicts: dict[tuple[Block, ...], str | None] = {}
    for version in versions:
        try:
            if (entry := log.require_entry(storage, version)).root:
                with opened(storage, entry) as manifest:
                    found += _verify_tensors(storage, version, manifest, verdicts)
        except CorruptDataError as error:
            found.append(Damage(version, None, str(error).removeprefix(f"Version {version}: ")))
        except NotFoundError:  # It was dropped meanwhile.
            continue
    with suppress(CorruptDataError):
        state = log.last_entry(storage).state
        found = [damage for damage in found if not state.has_dropped(damage.version)]
    return found


def _verify_tensors(
    storage: Storage,
    version: int,
    manifest: Manifest,
    verdicts: dict[tuple[Block, ...], str | None],
) -> Iterator[Damage]:
    unseen = [tensor for tensor in manifest.tensors if tuple(tensor.blocks) not in verdicts]
    for tensor, data in read_or_explain(storage, unseen):
        verdicts[tuple(tensor.blocks)] = str(data) if isinstance(data, Error) else None
    for name, tensor in named_tensors(manifest.state):
        if message := verdicts[tuple(tensor.blocks)]:
            yield Damage(version, name, message)


def collect(storage: Storage, **options: Any) -> gc.Collected:
    def reach(root: Mapping[str, Any], _: set[Span]) -> list[Span]:
        if not root:
            return []
        packs, span = Manifest.read(storage, root).packs, Span(*root["manifest"])
        return [span, *(span._replace(pack=pack) for pack in packs)]

    found = gc.collect(storage, reach, **options)
    return found._replace(versions=[version for version in found.versions if version])
