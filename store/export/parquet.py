"""One Parquet file, whose fields' metadata keeps the column types."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from batchwell.store.progress import Advance
from batchwell.store.source import Source


@dataclass(frozen=True, kw_only=True)
class Parquet:
    columns: Sequence[str] | None = None

    one_file: ClassVar[bool] = True
    suffixes: ClassVar[tuple[str, ...]] = (".parquet",)

    def write(self, source: Source, path: Path, advance: Advance) -> list[str]:
        from batchwell.store.tables.arrow import batches, schema_of
        from batchwell.store.tables.arrow_types import pa, pq

        schema = schema_of(source, self.columns)
        # Files and vectors neither repeat nor have useful bounds, and finding that out is slow.
        plain = [f.name for f in schema if f.type != pa.large_binary() and not f.type.num_fields]
        options = {"use_dictionary": plain, "write_statistics": plain, "write_page_checksum": True}
        with (
            closing(batches(source, schema)) as made,
            pq.ParquetWriter(path, schema, **options) as writer,
        ):
            for batch in made:
                writer.write_batch(batch)
                advance(len(batch))
        return []
