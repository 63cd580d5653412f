"""A progress bar, for a terminal only."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeAlias

Advance: TypeAlias = Callable[[int], object]
"""Takes each count of finished rows, bytes or entries."""


@contextmanager
def progress_bar(title: str, total: int, wanted: bool) -> Iterator[Advance]:
    if not (wanted and sys.stderr.isatty()):
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        yield partial(bar.advance, bar.add_task(title, total=total))
