"""Checks a filter's tree against a schema, and turns it into terms. It reads no data."""

import ast
import operator
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

from batchwell.store.columns import Array, ColumnType, Label, Schema
from batchwell.store.errors import ColumnError, DataError, OptionError, suggest
from batchwell.store.query import columns, numbers, texts
from batchwell.store.query.conditions import comparison, named
from batchwell.store.query.logic import Condition, Joined, negated
from batchwell.store.query.syntax import Expression
from batchwell.store.query.terms import Kind, Rows, Term, applied

T = TypeVar("T")

_ARITHMETIC: dict[type, numbers.Operator] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}
_TEXT_TESTS = {
    "startswith": texts.starts_with,
    "endswith": texts.ends_with,
    "contains": texts.contains,
}
_CALLS = (
    "A filter calls only abs(x), len(x), x.isna(), x.notna(), and x.str.startswith, endswith or "
    "contains with one text."
)


class Filter(NamedTuple):
    """A condition, the columns that it names, and those of them whose cells it may read."""

    condition: Condition
    columns: set[str]
    cells: set[str]


def compile_filter(text: str, schema: Schema) -> Filter:
    """What `text` states. Any mistake in it is an error that names its place."""
    expression = Expression(text)
    compiler = _Compiler(expression, schema)
    condition = compiler.condition(expression.tree)
    return Filter(condition, compiler.columns - {"_id"}, compiler.cells)


class _Compiler:
    def __init__(self, expression: Expression, schema: Schema) -> None:
        self._expression, self._schema = expression, schema
        self.columns: set[str] = set()
        self.cells: set[str] = set()

    def condition(
        self, node: ast.expr, negate: bool = False, hint: str = "Compare it with something."
    ) -> Condition:
        """Each `not` is carried down, so that a test is negated once however deep it lies."""
        match node:
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                return self.condition(operand, not negate)
            case ast.BoolOp(op, parts):
                joined = [self.condition(part, negate) for part in parts]
                return Joined(joined, isinstance(op, ast.And) != negate)
            case ast.BinOp(left, ast.BitAnd() | ast.BitOr() as op, right):
                hint = "Write `and` and `or`, or put each side of & and | in parentheses."
                joined = [self.condition(side, negate, hint) for side in (left, right)]
                return Joined(joined, isinstance(op, ast.BitAnd) != negate)
        if isinstance(part := self._part(node), Term) and part.kind != Kind.CONDITION:
            raise self._wrong(node, f"It is {part.kind}, not {Kind.CONDITION}. {hint}")
        return negated(part) if negate else part

    def _term(self, node: ast.expr, kind: Kind | None = None, hint: str = "") -> Term:
        if isinstance(term := self._part(node), Joined):
            raise self._wrong(node, "Joined conditions go only with `and`, `or` and `not`.")
        if kind == Kind.TEXT:
            term = self._at(node, named, term)
        if kind not in (None, term.kind):
            raise self._wrong(node, f"It is {term.kind}, not {kind}. {hint}")
        return term

    def _number(self, node: ast.expr) -> Term:
        return self._term(node, Kind.NUMBER, "Arithmetic needs numbers.")

    def _part(self, node: ast.expr) -> Term | Joined:
        match node:
            case ast.Constant(bool() | int() | float() | str() as value):
                if isinstance(value, int) and value >= 2**64:
                    raise self._wrong(node, "It is past 64 bits. Write it as a float.")
                return Term.of(value)
            case ast.Constant(None):
                raise self._wrong(node, "Test for a null with `x is None` or `x is not None`.")
            case ast.Name():
                if (name := self._known(node)) == "_id":
                    return Term(Kind.NUMBER, Rows.ids)
                self.cells.add(name)
                return self._at(node, columns.itself, *self._column(node))
            case ast.Attribute(ast.Name() as owner, fact):
                return self._at(node, columns.attribute, *self._column(owner), fact)
            case ast.Subscript(ast.Name() as owner, index):
                return self._element(node, owner, index)
            case ast.Call(function, arguments, []):
                return self._call(node, function, arguments)
            case ast.Call():
                raise self._wrong(node, _CALLS)
            case ast.BoolOp() | ast.BinOp(op=ast.BitAnd() | ast.BitOr()):
                return self.condition(node)
            case ast.UnaryOp(ast.Not() | ast.Invert()):
                return self.condition(node)
            case ast.UnaryOp(op, operand):
                sign = Term.of(-1 if isinstance(op, ast.USub) else 1)
                return self._calculated(node, operator.mul, sign, self._number(operand))
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                operands = self._number(left), self._number(right)
                return self._calculated(node, _ARITHMETIC[type(op)], *operands)
            case ast.Compare(tested, [ast.Is() | ast.IsNot() as op], [ast.Constant(None)]):
                missing = self._missing(tested, nan=False)
                return missing if isinstance(op, ast.Is) else negated(missing)
            case ast.Compare(first, ops, rest):
                return self._chain(node, ops, list(map(self._side, [first, *rest])))
        raise self._wrong(
            node, "A filter has only columns, numbers, text, arithmetic, comparisons and logic."
        )

    def _side(self, node: ast.expr) -> Term | list[Term]:
        if not isinstance(node, ast.List | ast.Tuple | ast.Set):
            return self._term(node)
        items = list(map(self._term, node.elts))
        for item, term in zip(node.elts, items, strict=True):
            if term.constant is None:
                raise self._wrong(item, "A list holds only constants. Put text in quotes.")
        return items

    def _chain(
        self, node: ast.expr, ops: list[ast.cmpop], sides: list[Term | list[Term]]
    ) -> Condition:
        if any(isinstance(side, Term) and side.kind == Kind.CONDITION for side in sides[1:-1]):
            raise self._wrong(node, "The middle of a chain is a number or text. Use `and`.")
        pairs = zip(ops, pairwise(sides), strict=True)
        links = [self._at(node, comparison, op, *pair) for op, pair in pairs]
        return Joined(links, True) if links[1:] else links[0]

    def _call(self, node: ast.expr, function: ast.expr, arguments: list[ast.expr]) -> Condition:
        match function, arguments:
            case ast.Name("abs"), [argument]:
                number = self._number(argument)
                term = applied(Kind.NUMBER, partial(self._at, node, numbers.absolute), number)
                may_fail = term.may_fail or not (number.is_float or number.constant is not None)
                return replace(term, is_float=number.is_float, may_fail=may_fail)
            case ast.Name("len"), [argument]:
                if isinstance(argument, ast.Name) and (
                    n := columns.length(*self._column(argument))
                ):
                    return n
                text = self._term(argument, Kind.TEXT, "len takes text, or a ragged column.")
                return applied(Kind.NUMBER, texts.lengths, text)
            case ast.Attribute(tested, "isna" | "isnull"), []:
                return self._missing(tested, nan=True)
            case ast.Attribute(tested, "notna" | "notnull"), []:
                return negated(self._missing(tested, nan=True))
            case ast.Attribute(ast.Attribute(tested, "str") | tested, test), [argument]:
                if test in _TEXT_TESTS:
                    return self._text_test(tested, test, argument)
        raise self._wrong(node, _CALLS)

    def _text_test(self, tested: ast.expr, test: str, argument: ast.expr) -> Term:
        text, part = (self._term(n, Kind.TEXT, f"{test} takes text.") for n in (tested, argument))
        if test == "contains" and re.search(r"[][.^$*+?{}|()\\]", part.constant or ""):
            plain = f"{self._expression.shown(argument)} in {self._expression.shown(tested)}"
            problem = f"pandas would take it as a pattern. For the very text, write {plain}."
            raise self._wrong(argument, problem)
        return applied(Kind.CONDITION, _TEXT_TESTS[test], text, part)

    def _missing(self, node: ast.expr, *, nan: bool) -> Term:
        if isinstance(node, ast.Name) and self._known(node) != "_id":
            name, column = self._column(node)
            if not (nan and isinstance(column, Array) and set(column.shape) <= {1}):
                return columns.is_null(name)
        return columns.is_missing(self._term(node), nan=nan)

    def _element(self, node: ast.expr, owner: ast.Name, index: ast.expr) -> Term:
        parts = index.elts if isinstance(index, ast.Tuple) else [index]
        places = [self._term(part).constant for part in parts]
        if any(type(place) is not int for place in places):
            raise self._wrong(node, "An index is a constant whole number, as in x[0] or x[0, 1].")
        name, column = self._column(owner)
        self.cells.add(name)
        return self._at(node, columns.element, name, column, places)

    def _calculated(self, node: ast.expr, operation: numbers.Operator, a: Term, b: Term) -> Term:
        term = applied(Kind.NUMBER, partial(self._at, node, numbers.calculate, operation), a, b)
        if term.constant is not None:
            return term
        is_float = a.is_float or b.is_float or operation is operator.truediv
        may_fail = not is_float or (operation in numbers.DIVISIONS and not b.constant)
        return replace(term, is_float=is_float, may_fail=term.may_fail or may_fail)

    def _column(self, node: ast.Name) -> tuple[str, ColumnType[Any]]:
        name = self._known(node)
        return name, self._schema.get(name, Array("int64"))

    def _known(self, node: ast.Name) -> str:
        if (name := self._expression.name(node)) == "_id" or name in self._schema:
            self.columns.add(name)
            return name
        labels = (column for column in self._schema.values() if isinstance(column, Label))
        if any(name in label.names for label in labels):
            hint = f"For the class, write {name!r} in quotes."
        else:
            hint = suggest(name, [*self._schema, "_id"])
        raise self._expression.placed(node, ColumnError(f"There is no column {name!r}. {hint}"))

    def _at(self, node: ast.expr, function: Callable[..., T], *arguments: object) -> T:
        """Calls `function`, and puts the place of `node` in its error."""
        try:
            return function(*arguments)
        except (OptionError, DataError) as error:
            raise self._expression.placed(node, error) from None

    def _wrong(self, node: ast.expr, problem: str) -> OptionError:
        return self._expression.placed(node, OptionError(problem))
