"""Making and deleting branches, tags and saved views, which share one set of names."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

from batchwell.store.errors import ExistsError, NotFoundError, OptionError, suggest
from batchwell.store.format.log import MAIN, Entry, State
from batchwell.store.history.landing import Landing

Group: TypeAlias = Literal["branches", "tags", "views"]

MAX_CHARACTERS = 200
_NOUNS: dict[Group, str] = {"branches": "branch", "tags": "tag", "views": "view"}


def give_names(
    landing: Landing, group: Group, meanings: Mapping[str, Any], *, replace: bool
) -> Entry:
    """Each name comes to mean a version, or for a view what `State.views` holds."""
    versions = [to["version"] if group == "views" else to for to in meanings.values()]

    def make(last: Entry) -> Entry | None:
        names = getattr(last.state, group)
        if group == "tags" and all(names.get(name) == to for name, to in meanings.items()):
            return None
        for name in meanings:
            check_free(landing.storage.location, last.state, name, but=group if replace else None)
        message = f"Name the {_NOUNS[group]} {', '.join(map(repr, meanings))}."
        return last.next(message, **{group: {**names, **meanings}})

    return landing.land(make, versions)


def delete_name(landing: Landing, group: Group, name: str) -> Entry:
    """The versions stay, until `gc` is asked to drop old ones."""
    if (group, name) == ("branches", MAIN):
        raise OptionError(f"The branch {MAIN!r} cannot be deleted.")

    def make(last: Entry) -> Entry:
        check_exists(landing.storage.location, last.state, group, name)
        rest = {other: to for other, to in getattr(last.state, group).items() if other != name}
        return last.next(f"Delete the {_NOUNS[group]} {name!r}.", **{group: rest})

    return landing.land(make)


def check_exists(location: str, state: State, group: Group, name: str) -> None:
    if name not in list(names := getattr(state, group)):
        raise NotFoundError(f"{location} has no {_NOUNS[group]} {name!r}. {suggest(name, names)}")


def checked(name: str) -> str:
    """Refuses what is no name."""
    is_text = isinstance(name, str) and name.isprintable() and name == name.strip()
    if not is_text or not 0 < len(name) <= MAX_CHARACTERS or name.isdecimal():
        raise OptionError(
            f"A name is up to {MAX_CHARACTERS} printable characters, with no space at either end, "
            f"and is not a number. {name!r:.300} will not do."
        )
    return name


def check_free(location: str, state: State, name: str, *, but: Group | None) -> None:
    """Refuses what is no name, or one that is taken in any group `but` this."""
    checked(name)
    for group, noun in _NOUNS.items():
        if group != but and name in getattr(state, group):
            raise ExistsError(f"{location} already has a {noun} {name!r}.")
