"""`batchwell info`."""

import batchwell as bw
from batchwell.cli import opening, options, output


def info(
    path: options.DatasetPath,
    version: options.Version = None,
    asof: options.AsOf = None,
    json: options.Json = False,
) -> None:
    """Show a dataset's rows, columns and classes."""
    dataset = opening.dataset(path, version, asof)
    sizes = {name: dataset.source.value_bytes(name) for name in dataset.schema}
    if json:
        output.as_json(
            {
                "location": dataset.location,
                "version": dataset.version,
                "rows": len(dataset),
                "columns": [
                    {"name": name, "type": column.to_json(), "value_bytes": sizes[name]}
                    for name, column in dataset.schema.items()
                ],
            }
        )
        return
    output.line(f"{path}, version {dataset.version}: {output.count(len(dataset), 'row')}")
    output.line()
    rows = [("column", "size", "type")]
    for name, column in dataset.schema.items():
        classes = len(column.names) if isinstance(column, bw.Label) else 0
        kind = f"{column}, {classes:,} classes" if classes > 1 else str(column)
        rows.append((name, output.size(sizes[name]), kind))
    output.table(rows)
