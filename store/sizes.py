"""Sizes, as people write them."""

import re

_SIZE = re.compile(r"(\d+\.?\d*) *(?:([KMGT])(I?))?B|(\d+)", re.IGNORECASE)


def parse_size(value: object) -> int | None:
    """The bytes in a count or in a size such as "4GB" or "512 MiB". None for anything else."""
    if isinstance(value, int) and not isinstance(value, bool) and value >= 0:
        return value
    if not (isinstance(value, str) and (size := _SIZE.fullmatch(value.strip()))):
        return None
    power = " KMGT".index((size[2] or " ").upper())
    return int(float(size[1] or size[4]) * (1024 if size[3] else 1000) ** power)
