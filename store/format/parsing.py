"""Checks of what has passed its checksum, which a faulty writer or a forger may still have made."""

from batchwell.store.errors import CorruptDataError
from batchwell.store.format.steps import END
from batchwell.store.storage import Storage

_WRONG_FORM = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
"""What Python raises for a missing field, a value of another type, or too deep a nest."""


class parsing:
    """In the block, a stored value of the wrong form is damage to `what`.

    It is entered for each chunk, where a generator would cost several times as much.
    """

    def __init__(self, what: str) -> None:
        self._what = what

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, _WRONG_FORM):
            raise CorruptDataError(
                f"{self._what} is malformed ({type(error).__name__}: {error!s:.200}). "
                "Restore it from a backup."
            ) from error


def parsing_root(storage: Storage) -> parsing:
    return parsing(f"A version's root in {storage.location}/log")


def expect(holds: object, rule: str) -> None:
    """For use within `parsing`."""
    if not holds:
        raise ValueError(f"expected {rule}")


def expect_counts(*values: object, end: int = END) -> None:
    for value in values:
        if type(value) is not int or not 0 <= value < end:
            raise ValueError(f"expected a whole number below {end}, not {value!r}")


def expect_texts(*values: object) -> None:
    for value in values:
        if not isinstance(value, str):
            raise ValueError(f"expected text, not {value!r}")
