"""The manual's links lead somewhere, and its commands and flags exist."""

import functools
import re
import subprocess

import pytest

from harness.servers import REPOSITORY

README = REPOSITORY / "README.md"
PAGES = [README, *sorted(REPOSITORY.glob("docs/*.md"))]
FENCED = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings}


def links(page):
    """Each as it is written, with its file and its anchor."""
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield link, (page.parent / path).resolve() if path else page, anchor


def command_lines(page):
    """wattgate's own words, without a wrapped command, a pipe or a comment."""
    fenced = "\n".join(FENCED.findall(page.read_text())).replace("\\\n", " ")
    lines = re.findall(r"^(?:sudo )?wattgate (.*)", fenced, re.MULTILINE)
    lines += re.findall(r"`wattgate ([^`]+)`", prose(page))
    return [re.split(r" -- | [#|>] ", line)[0] for line in lines]


@functools.cache
def help_of(wattgate, *command):
    """Empty if there is no such command."""
    return subprocess.run([wattgate, *command, "--help"], capture_output=True, text=True).stdout


def unknown_words(wattgate, line):
    command = []
    for word in line.split():
        if word.startswith("-") or "\nCommands:\n" not in help_of(wattgate, *command):
            break
        command.append(word)
        if not help_of(wattgate, *command):
            return {word}
    return set(FLAG.findall(line)) - set(FLAG.findall(help_of(wattgate, *command)))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_to_a_file_and_a_heading(page):
    broken = [
        link
        for link, path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert not broken


def test_the_readme_links_to_every_page():
    assert set(PAGES) - {path for _, path, _ in links(README)} == {README}


def test_each_command_line_has_only_commands_and_flags_that_exist(wattgate):
    lines = [line for page in PAGES for line in command_lines(page)]
    assert lines
    assert not {line: words for line in lines if (words := unknown_words(wattgate, line))}
