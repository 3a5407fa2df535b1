"""The manual's links resolve, and it names the commands, options and events that exist."""

import re
from pathlib import Path
from typing import get_args

import click
import pytest

from playhead.cli.main import COMMANDS, main
from playhead.events.base import get_tag
from playhead.events.commit import AnyEvent

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.glob("*.md")])
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def read_prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def find_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def find_local_links(page):
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", read_prose(page)) if "://" not in link]


def is_valid_link(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in find_anchors(target))


def find_flags(text):
    return set(re.findall(r"(?<![\w-])(?:--[a-z][a-z-]*|-[a-z]\b)", text))


def get_command_flags(name):
    command = main.get_command(click.Context(main), name)
    assert command, f"there is no command {name}"
    commands = command.commands.values() if isinstance(command, click.Group) else [command]
    return {"--help"} | find_flags(
        " ".join(f for subcommand in commands for p in subcommand.params for f in p.opts)
    )


@each_page
def test_links_resolve(page):
    assert [link for link in find_local_links(page) if not is_valid_link(page, link)] == []


def test_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in DOCS.glob("*.md")} <= set(find_local_links(ROOT / "README.md"))


@each_page
def test_examples_use_real_commands_and_options(page):
    examples = re.findall(r"(?:^|`|\$ |\| )playhead ([a-z]+)([^`#\n]*)", page.read_text(), re.MULTILINE)
    for name, arguments in examples:
        assert find_flags(arguments) <= get_command_flags(name), f"playhead {name}{arguments}"


def test_commands_page_lists_commands_and_their_options():
    overview, *sections = (DOCS / "commands.md").read_text().split("\n## ")
    assert sorted(re.findall(r"^\| \[?`([a-z]+)", overview, re.MULTILINE)) == sorted(COMMANDS)
    assert find_flags(overview) <= set().union(*map(get_command_flags, COMMANDS))
    for section in sections:
        own_text = re.sub(r"`playhead [^`]*`|kubectl .*|tail -f", "", section)
        assert find_flags(own_text) <= get_command_flags(section.split()[0])


def test_kubernetes_page_lists_every_run_option():
    section = (DOCS / "kubernetes.md").read_text().split("\n## Options")[1].split("\n## ")[0]
    assert find_flags(section) == get_command_flags("run") - {"--help"}


def test_events_page_lists_every_event():
    page = (DOCS / "events.md").read_text()
    events = get_args(AnyEvent)
    assert events and [event for event in events if f"`{get_tag(event)}`" not in page] == []
