"""Draws the README's chart from its table of speeds: python benchmarks/chart.py"""

import re
from html import escape
from pathlib import Path

ROOT = Path(__file__).parents[1]
ROW = re.compile(r"^\| ([^|]+) \| ([\d,]+) \| ([^|]+) ([\d,]+) \| ([\d.]+)x \|$", re.MULTILINE)
WIDTH, LEFT, UNIT, PITCH, BAR = 760, 220, 35, 46, 16
OURS, THEIRS, INK = "#1f6feb", "#b6bec8", "#24292f"


def text(x, y, words, anchor="start"):
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def bar(y, times, colour, words):
    shape = f'<rect x="{LEFT}" y="{y}" width="{UNIT * times:.0f}" height="{BAR}" fill="{colour}"/>'
    return shape + text(LEFT + UNIT * times + 6, y + 13, words)


def chart(rows):
    parts = [text(LEFT, 24, "Images a second, as a multiple of the peer's")]
    for number, (title, _, peer, _, ratio) in enumerate(rows):
        y = 40 + number * PITCH
        parts.append(text(LEFT - 10, y + BAR + 5, title, "end"))
        parts += [
            bar(y, float(ratio), OURS, f"batchwell, {ratio}x"),
            bar(y + BAR + 1, 1, THEIRS, peer.rstrip(",")),
        ]
    size = f'width="{WIDTH}" height="{44 + len(rows) * PITCH}"'
    font = f'font-family="sans-serif" font-size="13" fill="{INK}"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}><rect {size} fill="white"/>'
    return "\n".join([start, *parts, "</svg>\n"])


if __name__ == "__main__":
    (ROOT / "docs/speed.svg").write_text(chart(ROW.findall((ROOT / "README.md").read_text())))
