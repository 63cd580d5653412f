"""The step that takes a part through a wrapped pipeline, in its thread's worker process."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import cloudpickle

from batchwell.layers.engine.part import Part
from batchwell.layers.engine.steps import PerSample, present
from batchwell.layers.engine.worker import Worker, WorkerEnded
from batchwell.layers.transforms.wrapper import Sample, Targets, Wrapper
from batchwell.store.errors import OptionError, TransformError


@dataclass(frozen=True)
class Wrapped(PerSample):
    """It holds the pipeline only as bytes, so a loader with lambdas in it can be pickled."""

    columns: Sequence[str]
    named: bool
    name: str
    pipeline: bytes

    def _outcomes(
        self, part: Part, work: list[tuple[Sample, int]]
    ) -> Iterable[Mapping[str, Any] | Exception]:
        names = present(part, self)
        sent = [({n: s[n] for n in names if s[n] is not None}, key) for s, key in work]
        try:
            reply = Worker.of_this_thread().run(self.number, self.pipeline, sent)
        except WorkerEnded as how:
            raise TransformError(
                f"The worker process of {self.name} {how}, with the rows {part.rows.tolist()}."
            ) from None
        if isinstance(reply, Exception):
            raise TransformError(
                f"A worker process cannot load {self.name}: {type(reply).__name__}: {reply}"
            ) from reply
        pairs = zip(work, reply, strict=True)
        return [made if isinstance(made, Exception) else s | made for (s, _), made in pairs]

    @property
    def _name(self) -> str:
        return self.name


def pickled(wrapper: Wrapper, targets: Targets) -> bytes:
    """Lambdas, and whatever the user's script defines, go by value."""
    try:
        return bytes(cloudpickle.dumps((wrapper, targets)))
    except Exception as error:
        raise OptionError(f"{wrapper} cannot be sent to a worker process: {error}") from error
