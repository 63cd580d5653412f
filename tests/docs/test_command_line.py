"""docs/command-line.md has every verb, and gives each just the options that it takes."""

import re

import pytest
import typer
from docs.pages import PAGES, prose, table_rows

from batchwell.cli import app

PAGE = prose(PAGES["command-line"])
SECTIONS = dict(re.findall(r"^#+ `?(.*?)`?\n(.*?)(?=^#|\Z)", PAGE, re.DOTALL | re.MULTILINE))
VERB_ROWS = {
    verb[1]: row for row in table_rows(PAGE) if (verb := re.match(r"`([a-z ]+) [A-Z]", row[0]))
}


def verbs(command, *words):
    if not hasattr(command, "commands"):
        return {" ".join(words): command}
    groups = [verbs(inner, *words, word) for word, inner in command.commands.items()]
    return {verb: inner for group in groups for verb, inner in group.items()}


VERBS = verbs(typer.main.get_command(app))


def options_in(text):
    return set(re.findall(r"`(--?[a-z][a-z-]*)", text))


def test_it_lists_every_verb_and_no_other():
    assert VERB_ROWS.keys() == VERBS.keys()


@pytest.mark.parametrize("verb", VERBS)
def test_a_verb_has_just_its_options(verb):
    shared = SECTIONS["Shared options"]
    assert options_in(VERB_ROWS[verb][-1]) <= options_in(shared)
    listed = options_in(" ".join(VERB_ROWS[verb]) + SECTIONS.get(verb, ""))
    if f"`{verb}`" not in next(row[1] for row in table_rows(shared) if row[0] == "`--json`"):
        listed.add("--json")
    real = [option for option in VERBS[verb].params if option.param_type_name == "option"]
    longest = [max(option.opts, key=len) for option in real]
    assert listed == {*longest, *(name for option in real for name in option.secondary_opts)}
