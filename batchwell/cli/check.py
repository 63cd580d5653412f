"""`batchwell check`."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from batchwell.cli import opening, options, output

if TYPE_CHECKING:
    from batchwell.store.checking import Report

SHOWN = 10


def check(
    path: options.DatasetPath,
    rule: Annotated[
        list[str] | None,
        Option(metavar="FILTER", help='What every row must meet, as in "0 <= age <= 120".'),
    ] = None,
    allow_duplicates: Annotated[
        bool, Option("--allow-duplicates", help="Do not look for duplicate files.")
    ] = False,
    version: options.Version = None,
    asof: options.AsOf = None,
    view: options.SavedView = None,
    where: options.Where = None,
    json: options.Json = False,
) -> None:
    """Find unreadable media, duplicates and rows that fail a rule. If any, the status is 3."""
    from batchwell.store.selection import base_and_rows

    chosen = opening.some_rows(path, version, asof, view, where)
    report = chosen.check(rule or [], duplicates=not allow_duplicates)
    if json:
        rows = base_and_rows(chosen.source)[1]
        output.as_json(_as_json(report, lambda some: rows[list(some)].tolist()))
    else:
        _print_classes(report)
        _print_problems(report, chosen.source.describe)
        verdict = "found no problem" if report.ok else "found problems"
        output.line(f"Checked {output.count(report.rows, 'row')}, and {verdict}.")
    if not report.ok:
        raise Exit(output.FOUND_PROBLEMS)


def _as_json(report: "Report", in_dataset: Callable[[Iterable[int]], list[int]]) -> object:
    return {
        "ok": report.ok,
        "rows": report.rows,
        "unreadable": [
            one._asdict() | {"row": in_dataset([one.row])[0]} for one in report.unreadable
        ],
        "duplicates": [one._asdict() | {"rows": in_dataset(one.rows)} for one in report.duplicates],
        "classes": {
            column: [{"class": name, "rows": rows} for name, rows in classes.items()]
            for column, classes in report.classes.items()
        },
        "rules": [one._asdict() | {"failed": in_dataset(one.failed)} for one in report.rules],
    }


def _print_classes(report: "Report") -> None:
    for column, classes in report.classes.items():
        lines = [
            ("(null)" if name is None else name, f"{rows:,}", f"{rows / max(report.rows, 1):.1%}")
            for name, rows in sorted(classes.items(), key=lambda pair: -pair[1])
        ]
        if (hidden := len(lines) - 2 * SHOWN) > 1:
            lines[SHOWN:-SHOWN] = [(f"({hidden:,} more)", "", "")]
        output.table([(column, "rows", "share"), *lines])
        output.line()


def _print_problems(report: "Report", describe: Callable[[int], str]) -> None:
    if faults := report.unreadable:
        lines = (f"{describe(one.row)}, column {one.column}: {one.reason}" for one in faults)
        _section(f"Unreadable: {output.count(len(faults), 'value')}", lines, len(faults))
    if groups := sorted(report.duplicates, key=lambda one: not one.differ):
        lines = (
            f"{one.column}{''.join(f', with a different {name}' for name in one.differ)}: "
            + ", ".join(map(describe, one.rows[:3]))
            + (f" and {len(one.rows) - 3:,} more" if one.rows[3:] else "")
            for one in groups
        )
        torn = sum(bool(one.differ) for one in groups)
        title = f"Duplicates: {output.count(len(groups), 'group')}, {torn:,} with different labels"
        _section(title, lines, len(groups))
    for rule, failed, unknown in report.rules:
        title = f"Rule {rule}: false of {output.count(len(failed), 'row')}"
        title += f", and unknown for {unknown:,} (null or unreadable)" if unknown else ""
        _section(title, map(describe, failed[:SHOWN].tolist()), len(failed))


def _section(title: str, lines: Iterable[str], count: int) -> None:
    output.line(title)
    for line in islice(lines, SHOWN):
        output.line(f"  {line}")
    if count > SHOWN:
        output.line(f"  and {count - SHOWN:,} more, which --json lists")
    output.line()
