"""One save: what it holds, and the commit that makes it a version."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral, Real
from typing import Any

from batchwell.store.checkpoints import history
from batchwell.store.checkpoints.paths import datasets_in, named_tensors
from batchwell.store.checkpoints.sharing import Reusable
from batchwell.store.checkpoints.tensors import Live
from batchwell.store.checkpoints.tree import Node, encode_plain
from batchwell.store.checkpoints.writing import TensorWriter
from batchwell.store.errors import ExistsError, NotFoundError, OptionError
from batchwell.store.format import log
from batchwell.store.format.log import MAIN, Entry, State
from batchwell.store.format.parsing import parsing_root
from batchwell.store.history.landing import Landing
from batchwell.store.history.names import MAX_CHARACTERS, check_free
from batchwell.store.storage import Storage

MAX_METRICS = 1000


@dataclass
class Save:
    state: Node
    tag: str | None = None
    metrics: Mapping[str, Any] | None = None
    message: str = ""
    notes: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.tag is not None:
            check_free("A store", State(history.KIND, branches={MAIN: 0}), self.tag, but="tags")
        if not isinstance(self.message, str):
            raise OptionError(f"A version's message is text, not {self.message!r:.100}.")
        self.metrics = _encoded({} if self.metrics is None else self.metrics)

    @cached_property
    def tensors(self) -> list[Live]:
        return list(dict.fromkeys(tensor for _, tensor in named_tensors(self.state)))

    def commit(self, storage: Storage, *, check_all: bool = False) -> Entry:
        """Makes the version. With `check_all`, it first reads back every block that it shares."""
        last = history.last_entry(storage) or _start(storage)
        previous = _tip(storage, last)
        try:
            return self._land(storage, last, previous, check_all)
        except NotFoundError:
            # Another writer's gc dropped the previous version, so this one must stand alone.
            return self._land(storage, last, None, check_all)

    def _land(self, storage: Storage, seen: Entry, base: Entry | None, check_all: bool) -> Entry:
        with Landing(storage, seen) as landing:
            writer = TensorWriter(landing, Reusable(storage, base, check_all=check_all))
            root = {
                "manifest": writer.write(self.state, self.tensors, self.notes),
                "size_bytes": sum(tensor.size_bytes for tensor in self.tensors),
                "added_bytes": writer.added_bytes,
                "metrics": self.metrics,
                "datasets": datasets_in(self.state),
            }

            def make(last: Entry) -> Entry:
                with parsing_root(storage):
                    count = int((_tip(storage, last).root or {}).get("count", 0)) + 1
                tags = {**last.state.tags, **({self.tag: last.version + 1} if self.tag else {})}
                return last.next_version(self.message, root | {"count": count}, MAIN, tags=tags)

            return landing.land(make, [base.version] if base and writer.shares else [])


def _start(storage: Storage) -> Entry:
    with suppress(ExistsError), Landing(storage, None) as landing:
        return landing.start(Entry.first(history.KIND, {}))
    return history.last_entry(storage) or log.last_entry(storage)  # Another writer was first.


def _tip(storage: Storage, last: Entry) -> Entry:
    version = last.state.branches[MAIN]
    return last if version == last.version else log.require_entry(storage, version)


def _encoded(metrics: object) -> dict[str, Node]:
    """Metrics go in the log, which every reader loads, so they are few and small."""
    if not isinstance(metrics, Mapping) or len(metrics) > MAX_METRICS:
        raise OptionError(
            f"metrics is a dict of up to {MAX_METRICS} numbers, not {metrics!r:.100}."
        )
    encoded = {}
    for name, value in metrics.items():
        if not isinstance(name, str) or len(name) > MAX_CHARACTERS:
            raise OptionError(
                f"A metric's name is text of up to {MAX_CHARACTERS} characters, not {name!r:.100}."
            )
        if getattr(value, "shape", None) == ():  # Of any framework.
            value = value.item() if hasattr(value, "item") else float(value)
        if not isinstance(value, Real):
            raise OptionError(f"The metric {name!r} must be one number, not {value!r:.100}.")
        encoded[name] = encode_plain(int(value) if isinstance(value, Integral) else float(value))
    return encoded
