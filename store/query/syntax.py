"""A filter's text, its tree, and errors that point into it."""

import ast
import re
import reprlib
import warnings
from typing import TypeVar

from batchwell.store.errors import Error, OptionError

E = TypeVar("E", bound=Error)

MAX_CHARACTERS = 100_000
MAX_DEPTH = 50

_STRING_OR_BACKTICKS = re.compile(
    r"""(?P<quote>'{3}|"{3}|'|")(?:\\.|[^\\])*?(?:(?P=quote)|\Z)|`(?P<name>[^`]+)`|[\r\n]""",
    re.DOTALL,
)


class Expression:
    """`tree` is Python's, with each name as it was written, also between backticks."""

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise OptionError(
                f"""A filter is text, such as "label == 'dog'", not {reprlib.repr(text)}."""
            )
        if not text.strip():
            raise OptionError("""The filter is empty. Write one such as "label == 'dog'".""")
        if len(text) > MAX_CHARACTERS:
            raise OptionError(
                f"The filter has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}. "
                "For a long list of values, index with a mask from numpy.isin."
            )
        self._text = text.strip()
        self._plain = _STRING_OR_BACKTICKS.sub(_as_python, self._text)
        self.tree = self._parsed()

    def name(self, node: ast.Name) -> str:
        # Not node.id, which has lost its backticks' content, and which Python has normalised.
        return self.shown(node, MAX_CHARACTERS).strip("`")

    def shown(self, node: ast.expr, limit: int = 60) -> str:
        """The text of `node`, for a message."""
        text = self._text[self._index(node.col_offset) : self._index(node.end_col_offset or 0)]
        return text if len(text) <= limit else f"{text[:limit]}..."

    def placed(self, node: ast.expr, error: E) -> E:
        """`error`, led by the part of the filter that it is about."""
        place = self._index(node.col_offset) + 1
        return error.within(f"In the filter, at character {place} ({self.shown(node)})")

    def _index(self, utf_8_offset: int) -> int:
        if self._plain.isascii():
            return utf_8_offset
        return len(self._plain.encode()[:utf_8_offset].decode())

    def _parsed(self) -> ast.expr:
        if "#" in _STRING_OR_BACKTICKS.sub("", self._text):  # It would hide all that follows.
            raise OptionError("A filter has no comments. Put a name with # in it in backticks.")
        try:
            return python_tree("The filter", self._plain)
        except SyntaxError as error:
            at = min(error.offset or len(self._text), len(self._text)) - 1
            hint = "Compare with ==." if self._text[at] == "=" else _SYNTAX
            raise OptionError(
                f"In the filter, at character {at + 1} ({self._text[at : at + 20]}): "
                f"{error.msg.split(' (detected')[0].rstrip('.')}. {hint}"
            ) from None


def python_tree(what: str, text: str) -> ast.expr:
    """The tree of an expression, shallow enough to recurse on. It may raise a `SyntaxError`."""
    too_deep = OptionError(f"{what} nests deeper than the limit of {MAX_DEPTH} levels.")
    try:
        with warnings.catch_warnings(action="ignore"):  # Such as for 'a\d', which is fine.
            tree = ast.parse(text, mode="eval").body
    except ValueError as error:
        raise OptionError(f"{what} cannot be parsed: {error}.") from None
    except (RecursionError, MemoryError):  # How Python's parser says that it is too deep.
        raise too_deep from None
    level: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH + 1):  # The last level holds only operators and contexts.
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise too_deep
    return tree


_SYNTAX = "The syntax is Python's, with text in quotes and odd column names in backticks."


def _as_python(match: re.Match[str]) -> str:
    """A stand-in of the same length, on one line, so that places in the tree are the text's."""
    if match["name"]:
        return "_" * len(match[0])
    if match["quote"] and {"\r", "\n"} & set(match[0]):
        raise OptionError(r"Text in a filter must close its quotes on one line. Write \n in it.")
    return match[0] if match["quote"] else " "
