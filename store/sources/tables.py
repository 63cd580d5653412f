"""Tells a table from other sources, and picks its reader."""

import glob
import json
from collections.abc import Mapping
from pathlib import Path

from batchwell.store.errors import DataError
from batchwell.store.sources.csv_table import from_csv
from batchwell.store.sources.frames import from_dict, from_pandas, is_pandas
from batchwell.store.sources.shards import by_number
from batchwell.store.tables.table import Table, Wanted, described_type

TABLE_NAME, TYPES_NAME = "metadata.csv", "metadata.types.json"
"""What a folder export has beside its files."""

_PARQUET = (".parquet", ".parq", ".pq")


def in_memory(table: object, wanted: Wanted) -> Table | None:
    """None for what is no table."""
    if is_pandas(table, "DataFrame"):
        return from_pandas(table, wanted)
    if hasattr(table, "__arrow_c_stream__"):
        from batchwell.store.tables.arrow_source import from_arrow

        return from_arrow(table, wanted)
    return from_dict(table, wanted) if isinstance(table, Mapping) else None


def is_table(path: Path) -> bool:
    """Whether `path` is a CSV file, a Parquet file or a folder export."""
    if path.is_dir():
        return (path / TYPES_NAME).is_file()
    return path.suffix.lower() in (".csv", ".tsv", *_PARQUET)


def on_disk(path: Path, wanted: Wanted) -> Table:
    """The table at a path for which `is_table` holds."""
    if path.suffix.lower() in _PARQUET and not path.is_dir():
        return from_shards([path], path.parent, wanted)
    if not path.is_dir():
        return from_csv(path, wanted)
    try:
        described = json.loads((path / TYPES_NAME).read_bytes())
        declared = {name: described_type(fields) for name, fields in described.items()}
    except (OSError, ValueError, AttributeError) as error:
        raise DataError(f"{path / TYPES_NAME} does not hold column types: {error}") from error
    return from_csv(path / TABLE_NAME, wanted, declared)


def shards_at(path: Path) -> tuple[list[Path], Path]:
    """The Parquet files under a folder or that match a pattern, and the folder above them all."""
    folder = next(above for above in (path, *path.parents) if above.is_dir())
    pattern = "**/*" if folder == path else str(path.relative_to(folder))
    names = glob.iglob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207 It skips the hidden.
    # Spark keeps unfinished files under _temporary.
    kept = (n for n in names if n.lower().endswith(_PARQUET) and "_temporary" not in Path(n).parts)
    return [folder / name for name in by_number(kept) if (folder / name).is_file()], folder


def from_shards(files: list[Path], folder: Path, wanted: Wanted) -> Table:
    from batchwell.store.tables.parquet import from_parquet

    return from_parquet(files, folder, wanted)
