"""No example in the README, the tutorial or a how-to can go untested unnoticed."""

import re
import shlex

import pytest
import typer

from tallystick.cli import build_app

from support.manual import NOT_RUN, PAGES, ROOT, Page, examples_in

MARKDOWN = """
```console
$ echo one \\
    two
one …
$ false
```

1. In a list:

   ```
   text
   ```
"""


def examples_of(page):
    return examples_in((ROOT / page).read_text(encoding="utf-8"))


def test_a_test_follows_each_page_that_has_an_example_to_run():
    tests = "".join(each.read_text(encoding="utf-8") for each in (ROOT / "tests").rglob("test_*.py"))
    followed = re.findall(r'^@follows\("(.*)"\)', tests, re.MULTILINE)
    to_follow = [page for page in PAGES if len(examples_of(page)) > len(NOT_RUN.get(page, ()))]
    assert sorted(followed) == sorted(to_follow)


@pytest.mark.parametrize("page", NOT_RUN)
def test_what_is_not_run_is_on_its_page_and_our_commands_among_it_parse(page):
    for words in NOT_RUN[page]:
        (text,) = (each.text for each in examples_of(page) if words in each.text)
        if text.startswith("tallystick "):
            command = typer.main.get_command(build_app())
            arguments = shlex.split(text, comments=True)[1:]
            while hasattr(command, "commands"):
                command = command.commands[arguments.pop(0)]
            assert command.make_context("tallystick", arguments).params


def test_a_page_is_not_finished_until_each_example_is_taken(project):
    page = Page(MARKDOWN, project)
    assert page.type("echo") == "one two\n"
    with pytest.raises(AssertionError, match="false"):
        page.assert_finished()
    page.type("false", exits=1)
    with pytest.raises(AssertionError, match="text"):
        page.assert_finished()
    page.take("text")
    page.assert_finished()


@pytest.mark.parametrize(("markdown", "words"), [(MARKDOWN, "false"), (MARKDOWN.replace("one …", "… one"), "echo")])
def test_a_command_that_fails_or_prints_something_else_fails_its_page(project, markdown, words):
    with pytest.raises(AssertionError, match=r"false|The page shows"):
        Page(markdown, project).type(words)
