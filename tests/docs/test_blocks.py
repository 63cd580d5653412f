"""The manual's code runs, and what does not run here is accounted for."""

import ast
import re
import shlex
import textwrap
from functools import partial

import pytest
from docs.pages import PAGES, ROOT, blocks, prose
from docs.running import integration_of, run_page, runs

from batchwell.layers.caffe.options import Options
from docs import plan

BLOCKS = [block for page in PAGES.values() for block in blocks(page)]
DATA_LANGUAGES = {"csv", "json", "prototxt", "text"}


def has_code_to_run(name):
    return any(
        any(map(runs, block.commands()))
        if block.is_shell
        else block.language == "python" and name not in plan.EXCERPTS and not integration_of(block)
        for block in blocks(PAGES[name])
    )


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def the_pages_bucket(bucket):
    import boto3

    client = boto3.client("s3", region_name="us-east-1")
    if "bucket" not in [found["Name"] for found in client.list_buckets()["Buckets"]]:
        client.create_bucket(Bucket="bucket")


@pytest.mark.parametrize("name", [n for n in PAGES if has_code_to_run(n) and n != "quick-start"])
def test_a_pages_code_runs_from_top_to_bottom(name, request):
    if any("s3://" in block.text for block in blocks(PAGES[name])):
        request.getfixturevalue("the_pages_bucket")
    run_page(name)


def test_the_quick_start_learns_fixes_a_label_and_resumes(capsys, request):
    import torch

    # On busy cores, PyTorch's threads spin for longer than so small a net takes.
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)
    run_page("quick-start")
    printed = capsys.readouterr().out
    epochs, accuracies = zip(*re.findall(r"epoch (\d): accuracy (.*)", printed), strict=True)
    assert epochs == ("0", "1", "2", "3", "4")
    assert float(accuracies[-1]) > 0.7
    assert "\n2 [5]\n" in printed


@pytest.mark.parametrize(("name", "example"), plan.EXCERPTS.items())
def test_an_excerpt_is_in_its_example_word_for_word(name, example):
    excerpts = [block.text for block in blocks(PAGES[name]) if block.language == "python"]
    assert excerpts
    for excerpt in excerpts:
        assert textwrap.indent(excerpt, "    ") in (ROOT / example).read_text()


@pytest.mark.parametrize("integration", plan.INTEGRATIONS.values())
def test_an_integration_runs_the_blocks_that_are_left_to_it(integration):
    left = [block for block in BLOCKS if integration_of(block) == integration]
    assert left
    test = (ROOT / "tests/integrations" / integration / "test_docs.py").read_text()
    for block in left:
        assert f'run_page("{block.page.stem}", "{integration}")' in test


def test_the_commands_that_do_not_run_are_listed_and_name_real_files():
    commands = [command for block in BLOCKS if block.is_shell for command in block.commands()]
    for command in (command for command in commands if not runs(command)):
        program, *words = shlex.split(command, comments=True)
        assert program in plan.COMMANDS_NOT_RUN, command
        if program == "make":
            assert f"\n{words[0]}:" in (ROOT / "Makefile").read_text(), command
        for word in words:
            if word.startswith(("examples/", "benchmarks/", "scripts/")):
                assert (ROOT / word).exists(), command


def test_no_code_escapes_by_its_language_or_by_indentation():
    for block in BLOCKS:
        assert block.is_shell or block.language in {"python", *DATA_LANGUAGES}, block
    for page in PAGES.values():
        assert not re.findall(r"\n\n {4,}(?:batchwell |import |.*\bbw\.).*", prose(page)), page


def test_the_caffe_layer_takes_every_param_str():
    prototxt = "".join(block.text for block in BLOCKS if block.language == "prototxt")
    strings = re.findall(r'param_str:((?:\s*".*")+)', prototxt)
    assert strings
    for string in strings:
        assert Options.parse(ast.literal_eval(f"({string})")).batch_size
