"""A view's first rows as an HTML table, with no script and no outside request."""

from base64 import b64encode
from collections.abc import Iterable
from html import escape

import numpy as np

from batchwell.store.column import Column
from batchwell.store.columns import Image, Mask
from batchwell.store.display.overlays import Classes, draw_boxes, draw_mask, is_drawn
from batchwell.store.display.thumbnails import encoded, picture_columns, thumbnail
from batchwell.store.errors import Error
from batchwell.store.source import Source
from batchwell.store.summary import each_or_error, texts
from batchwell.store.threads import map_in_order

ROWS, COLUMNS, CHARACTERS = 10, 30, 120
SIDE = 128

_STYLE = 'style="text-align:left;vertical-align:middle;padding:4px 8px"'


def as_html(source: Source) -> str:
    """It reads only the rows that it shows. A cell that cannot be read shows why."""
    rows, names = np.arange(min(len(source), ROWS)), list(source.schema)[:COLUMNS]
    pictures, classes = picture_columns(source.schema), Classes(source.schema.values())

    def picture(name: str, row: int) -> str:
        return _picture(source, name, row, classes if name == pictures[0] else None)

    def column(name: str) -> list[str]:
        if name in pictures:
            cells = each_or_error(source, name, rows, lambda some: [picture(name, r) for r in some])
        else:
            found = each_or_error(source, name, rows, lambda some: texts(source, name, some))
            cells = [_text(cell) if isinstance(cell, str) else cell for cell in found]
        return [cell if isinstance(cell, str) else _absent(cell) for cell in cells]

    cells = zip(map(str, source.ids(rows)), *map_in_order(column, names), strict=True)
    kinds = (type(source.schema[name]).__name__ for name in names)
    heads = [f"{_text(n)}<br><small>{kind}</small>" for n, kind in zip(names, kinds, strict=True)]
    return (
        # Without these classes, Jupyter would set text between dollar signs as a formula.
        '<div class="tex2jax_ignore mathjax_ignore"><table>'
        f"<thead>{_line('th', ['_id', *heads])}</thead>"
        f"<tbody>{''.join(_line('td', row) for row in cells)}</tbody></table>"
        f"<p>{_footer(source)}</p></div>"
    )


def _picture(source: Source, name: str, row: int, classes: Classes | None) -> str:
    """With `classes`, the row's masks and boxes are drawn on an image."""
    picture = thumbnail(source, name, row, 2 * SIDE).convert("RGB")
    if classes and isinstance(source.schema[name], Image):
        for other, kind in sorted(source.schema.items(), key=lambda item: is_drawn(item[1])):
            if not (isinstance(kind, Mask) or is_drawn(kind)):
                continue
            [value] = each_or_error(source, other, np.array([row]), Column(source, other).decode)
            if isinstance(value, dict):
                [facts] = source.facts(name, np.array([row]))
                draw_boxes(picture, value, (facts["width"], facts["height"]), kind, classes)  # type: ignore[arg-type]
            elif isinstance(value, np.ndarray):
                draw_mask(picture, value)
    file, media_type = encoded(picture)
    longer = "width" if picture.width >= picture.height else "height"
    return (
        f'<img alt="{_text(name)}" {longer}="{min(max(picture.size) * 2, SIDE)}" '
        f'style="max-width:none" src="data:{media_type};base64,{b64encode(file).decode()}">'
    )


def _footer(source: Source) -> str:
    rows, columns = len(source), len(source.schema)
    parts = [
        f"{f'First {ROWS} of ' * (rows > ROWS)}{rows:,} row{'s' * (rows != 1)}",
        f"{f'first {COLUMNS} of ' * (columns > COLUMNS)}{columns:,} column{'s' * (columns != 1)}",
        *(f"version {version} of {_text(location)}" for location, version in source.versions()),
    ]
    return ", ".join(parts)


def _absent(cell: Error | None) -> str:
    return f"<i>{'null' if cell is None else _text(str(cell), 400)}</i>"


def _line(tag: str, cells: Iterable[str]) -> str:
    return f"<tr>{''.join(f'<{tag} {_STYLE}>{cell}</{tag}>' for cell in cells)}</tr>"


def _text(text: str, limit: int = CHARACTERS) -> str:
    cut = text if len(text) <= limit else f"{text[:limit]}..."
    return escape(cut.encode(errors="replace").decode())  # A notebook cannot save a surrogate.
