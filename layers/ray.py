"""Ray Data as the distributed engine: its tasks read and store chunks, and its driver commits."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal

import numpy as np

from batchwell.store.columns import Schema, check_schema, column_of
from batchwell.store.errors import DataError, MissingExtraError, OptionError, RowError
from batchwell.store.format.log import MAIN
from batchwell.store.history.head import Head
from batchwell.store.history.landing import check_vacant
from batchwell.store.source import Source
from batchwell.store.sources.frames import from_dict
from batchwell.store.storage import Location, Storage, storage_at
from batchwell.store.tables.steps import chosen
from batchwell.store.tables.table import Wanted
from batchwell.store.view import View
from batchwell.store.writing.commit import Commit
from batchwell.store.writing.shares import Share, discard, gather, schema_of, store_rows
from batchwell.store.writing.sources import appended, existing

try:
    import ray.data

    from batchwell.layers.ray_reading import ViewDatasource
    from batchwell.store.tables.arrow_source import from_arrow
    from batchwell.store.tables.arrow_types import declared_types, pa
except ImportError as error:
    raise MissingExtraError.of("ray") from error


def read(
    view: View, columns: Sequence[str] | None = None, *, decode: bool = False, **options: Any
) -> "ray.data.Dataset":
    """The rows of a dataset or view, in order, with the types of `to_arrow`.

    `columns` may include `_id`. Images are their files' bytes, or with `decode` uint8 arrays of
    (H, W, 3). `options` go to `ray.data.read_datasource`.
    """
    if not isinstance(view, View):
        raise OptionError(f"read takes a dataset or a view, such as bw.open(path), not {view!r}.")
    source = ViewDatasource(view.source, chosen(view.source, columns), decode=decode)
    data = ray.data.read_datasource(source, **options)
    data.context.execution_options.preserve_order = True
    return data


def write(
    data: "ray.data.Dataset",
    dest: Location,
    *,
    schema: Schema | None = None,
    if_exists: Literal["error", "append", "replace"] = "error",
    branch: str = MAIN,
    message: str = "Write from Ray",
) -> int:
    """Runs `data`, and stores its rows in order, as one commit or not at all. Gives the version.

    `schema` sets the types of some columns, and the rest are inferred as for an Arrow table.
    """
    storage, given = storage_at(dest), _given(schema)
    if (head := existing(storage, branch, if_exists)) is None:
        check_vacant(storage)
    else:
        head.check_writable(message)
    base = head.snapshot if head and if_exists == "append" else None
    own = dict(base.schema) if base is not None else {}
    with _stored(data, storage, given, own, by_id=False) as (shares, found):
        if not found and base is not None:
            return base.entry.version
        if not found:
            raise DataError("The Ray dataset has no rows. For an empty dataset, give schema.")
        types = found if base is None else appended(base, found, ())
    commit = Commit()
    with commit.onto(head, message) if head else commit.starting(storage, types, message) as writer:
        if head and if_exists == "replace":
            writer.clear(types)
        gather(writer, storage, types, shares)
    return commit.head.version


def update(
    data: "ray.data.Dataset",
    dest: Location,
    *,
    schema: Schema | None = None,
    branch: str = MAIN,
    message: str = "Update from Ray",
) -> int:
    """Like `write`, for cells of the rows that the column `_id` names. New columns are added."""
    storage, given = storage_at(dest), _given(schema)
    (head := Head.open(storage, branch)).check_writable(message)
    base = head.snapshot
    with _stored(data, storage, given, dict(base.schema), by_id=True) as (shares, found):
        for ids in (share.ids for share in shares if share.ids is not None):
            if (absent := ids[base.rows_of_ids(ids) < 0]).size:
                raise RowError(f"{storage.location} has no row with id {absent[0]}.")
    with (commit := Commit()).onto(head, message) as writer:
        for name in [name for name in found if name not in base.schema]:
            writer.add_column(name, found[name])
        gather(writer, storage, found, shares)
    return commit.head.version


def _given(schema: Schema | None) -> Schema:
    if schema is not None and schema != {}:
        check_schema(schema)
    return dict(schema or {})


@contextmanager
def _stored(
    data: Any, storage: Storage, given: Schema, own: Schema, *, by_id: bool
) -> Iterator[tuple[list[Share], Schema]]:
    """The share of each block, and their types. They are deleted if this, or the block, fails."""
    if not isinstance(data, ray.data.Dataset):
        raise OptionError(f"Expected a ray.data.Dataset, not {type(data).__name__}.")
    for name in given.keys() & own.keys():
        if own[name].united(given[name]) is None:
            raise OptionError(f"Column {name!r} is {own[name]}, and cannot become {given[name]}.")
    start = {name: own[name].united(to) or to if name in own else to for name, to in given.items()}
    shares: list[Share] = []
    try:
        for reply in _in_order(data, partial(_store_block, storage, start, own, by_id)):
            if not reply["stored"]:
                row = sum(share.rows for share in shares)
                raise DataError(f"In the block from row {row} on: {reply['told']}")
            shares.append(Share.from_json(reply["told"]))
        found = schema_of(shares, {**own, **start}) if shares else given
        for name in given:
            column_of(found, name)
        yield shares, found
    except BaseException:
        discard(storage, [name for share in shares for name in share.packs])
        raise


def _in_order(data: Any, function: Callable[["pa.Table"], "pa.Table"]) -> Iterator[dict[str, Any]]:
    def store_block(block: "pa.Table") -> "pa.Table":  # Ray shows a function by its name.
        return function(block)

    mapped = data.map_batches(store_block, batch_size=None, batch_format="pyarrow")
    mapped = ray.data.Dataset.copy(mapped, _deep_copy=True)  # So that the caller's options stay.
    mapped.context.execution_options.preserve_order = True
    yield from mapped.iter_rows()


def _store_block(
    storage: Storage, given: Schema, own: Schema, by_id: bool, block: "pa.Table"
) -> "pa.Table":
    try:
        told = [_share(storage, given, own, by_id, block).to_json()] if len(block) else []
    except DataError as error:
        # No retry would help, and only the driver knows where in the dataset this block is.
        return pa.table({"stored": [False], "told": [str(error)]})
    stored = pa.array([True] * len(told), pa.bool_())
    return pa.table({"stored": stored, "told": pa.array(told, pa.string())})


def _share(storage: Storage, given: Schema, own: Schema, by_id: bool, block: "pa.Table") -> Share:
    ids = None
    if by_id:
        column = block["_id"] if "_id" in block.column_names else pa.nulls(1)
        if not pa.types.is_integer(column.type) or column.null_count or block.num_columns < 2:
            raise DataError("update needs each row's id in a column _id, beside the new values.")
        ids, block = column.to_numpy().astype(np.int64), block.drop_columns("_id")
    declared, sources, ordered = declared_types(block.schema), [], []
    names = Wanted().among(block.column_names, "The Ray dataset")
    for name, at in names.items():
        column, noted = block.select([at]), declared.get(block.column_names[at])
        kind, ours = given.get(name), own.get(name)
        has_order = pa.types.is_dictionary(column.field(0).type)
        # Without a type they keep their classes' order, and a lossy copy loses no more.
        if not kind and ours != noted and not (has_order and getattr(ours, "grow", False)):
            kind = ours
        if has_order and not getattr(kind, "names", ()):
            ordered.append(name)
        if column[0].null_count < len(block) or noted is not None:
            sources.append(_source(column.rename_columns([name]), {name: kind} if kind else {}))
    packs, columns = store_rows(storage, sources)
    return Share(len(block), packs, {name: columns.get(name) for name in names}, ordered, ids)


def _source(column: "pa.Table", schema: Schema) -> Source:
    field, wanted = column.field(0), Wanted(None, schema)
    if not getattr(field.type, "extension_name", "").startswith("ray."):
        return from_arrow(column, wanted)
    # Ray's own types, for tensors and for objects such as PIL images.
    values = [
        None if null else value
        for chunk in column[0].chunks
        for value, null in zip(chunk.to_numpy(), chunk.is_null().to_pylist(), strict=True)
    ]
    return from_dict({field.name: values}, wanted)
