"""Checks a filter's tree against a schema, and turns it into terms. It reads no data."""

import ast
import operator
from itertools import pairwise
from typing import Any

from batchwell.store.columns import Array, Image, Label, Schema, Text
from batchwell.store.errors import ColumnError, DataError, OptionError, suggest
from batchwell.store.query import numbers
from batchwell.store.query.conditions import comparison, joined, negated
from batchwell.store.query.syntax import Expression
from batchwell.store.query.terms import Kind, Rows, Term

_ARITHMETIC: dict[type, numbers.Operator] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}
_IMAGE_FACTS = ("width", "height")


def compile_filter(text: str, schema: Schema) -> Term:
    """The condition that `text` states. Any mistake in it is an error that names its place."""
    expression = Expression(text)
    return _Compiler(expression, schema).condition(expression.tree)


class _Compiler:
    def __init__(self, expression: Expression, schema: Schema) -> None:
        self._expression, self._schema = expression, schema

    def condition(self, node: ast.expr) -> Term:
        return self._expect(Kind.CONDITION, node, "Compare it with something.")

    def _term(self, node: ast.expr) -> Term:
        match node:
            case ast.Constant(bool() | int() | float() | str() as value):
                if isinstance(value, int) and value >= 2**64:
                    raise self._wrong(node, "It is past 64 bits. Write it as a float.")
                return Term.of(value)
            case ast.Name():
                return self._column(node)
            case ast.Attribute(ast.Name() as name):
                return self._image_fact(node, name)
            case ast.BoolOp(op, parts):
                return joined(list(map(self.condition, parts)), every=isinstance(op, ast.And))
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                return negated(self.condition(operand))
            case ast.UnaryOp(op, operand):
                sign = Term.of(-1 if isinstance(op, ast.USub) else 1)
                return self._calculated(node, operator.mul, sign, self._number(operand))
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                operands = self._number(left), self._number(right)
                return self._calculated(node, _ARITHMETIC[type(op)], *operands)
            case ast.BinOp(left, ast.BitAnd() | ast.BitOr() as op, right):
                hint = "Write `and` and `or`, or put each side of & and | in parentheses."
                sides = [self._expect(Kind.CONDITION, side, hint) for side in (left, right)]
                return joined(sides, every=isinstance(op, ast.BitAnd))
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

    def _chain(self, node: ast.expr, ops: list[ast.cmpop], sides: list[Term | list[Term]]) -> Term:
        # A middle is computed for both of its links, so nested chains would double at each level.
        if any(isinstance(side, Term) and side.kind == Kind.CONDITION for side in sides[1:-1]):
            raise self._wrong(node, "The middle of a chain is a number or text. Use `and`.")
        try:
            links = zip(ops, pairwise(sides), strict=True)
            return joined([comparison(op, *pair) for op, pair in links], every=True)
        except OptionError as error:
            raise self._expression.placed(node, error) from None

    def _column(self, node: ast.Name) -> Term:
        if (name := self._known(node)) == "_id":
            return Term(Kind.NUMBER, Rows.ids)
        match column := self._schema[name]:
            case Label():
                return Term(Kind.NUMBER, lambda rows: rows.values(name), label=column)
            case Text():
                return Term(Kind.TEXT, lambda rows: rows.values(name))
            # HDF5 files for Caffe hold their labels in the shape (N, 1), or (N, 1, 1, 1).
            case Array() if set(column.shape) <= {1}:
                kind = Kind.CONDITION if column.dtype == "bool" else Kind.NUMBER
                return Term(kind, lambda rows: rows.values(name).reshape(-1))
            case Image():
                shown = self._expression.shown(node)
                raise self._wrong(node, f"Of an image, use {shown}.width or {shown}.height.")
        raise self._wrong(node, f"It is {column}, and a filter needs one number or text a row.")

    def _image_fact(self, node: ast.Attribute, owner: ast.Name) -> Term:
        name, fact = self._known(owner), node.attr
        if not isinstance(self._schema.get(name), Image):
            raise self._wrong(node, f"Only an image has attributes, and {name!r} is not one.")
        if fact not in _IMAGE_FACTS:
            raise self._wrong(node, f"An image has no {fact!r}. {suggest(fact, _IMAGE_FACTS)}")
        return Term(Kind.NUMBER, lambda rows: rows.facts(name)[fact])

    def _known(self, node: ast.Name) -> str:
        if (name := self._expression.name(node)) == "_id" or name in self._schema:
            return name
        labels = (column for column in self._schema.values() if isinstance(column, Label))
        if any(name in label.names for label in labels):
            hint = f"For the class, write {name!r} in quotes."
        else:
            hint = suggest(name, [*self._schema, "_id"])
        raise self._expression.placed(node, ColumnError(f"There is no column {name!r}. {hint}"))

    def _calculated(self, node: ast.expr, operation: numbers.Operator, a: Term, b: Term) -> Term:
        if a.constant is not None and b.constant is not None:
            try:
                return Term.of(numbers.calculate(operation, a.constant, b.constant).item())
            except DataError as error:
                raise self._wrong(node, str(error)) from None

        def compute(rows: Rows) -> Any:
            left, right = a.compute(rows), b.compute(rows)
            try:
                return numbers.calculate(operation, left, right)
            except DataError as error:
                raise self._expression.placed(node, error) from None

        return Term(Kind.NUMBER, compute)

    def _number(self, node: ast.expr) -> Term:
        return self._expect(Kind.NUMBER, node, "Arithmetic needs numbers.")

    def _expect(self, kind: Kind, node: ast.expr, hint: str) -> Term:
        if (term := self._term(node)).kind != kind:
            raise self._wrong(node, f"It is {term.kind}, not {kind}. {hint}")
        return term

    def _wrong(self, node: ast.expr, problem: str) -> OptionError:
        return self._expression.placed(node, OptionError(problem))
