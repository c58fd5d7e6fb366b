"""Matching warnings by their codes, so that their words can change."""

import re
from contextlib import contextmanager
from string import Formatter

import pytest


def codes(warnings):
    """The names of these warnings' codes, in order."""
    return [warning.code for warning in warnings]


def said(warnings, code):
    """The text of the one warning with this code, for checking the names and numbers in it."""
    [text] = [warning for warning in warnings if warning.code == code]
    return text


@contextmanager
def python_warning(code, naming=""):
    """Expect one Python warning, which has this code and holds these names or numbers."""
    with pytest.warns(UserWarning) as caught:  # noqa: PT030
        yield caught
    [text] = [it.message.args[0] for it in caught if it.category is UserWarning]
    assert (text.code, naming in text) == (code, True)


def printed(stderr, code):
    """The one warning on a command's stderr that has the words of this member of a catalogue."""
    words = ".*".join(re.escape(text) for text, *_ in Formatter().parse(code.value))
    [line] = re.findall(f"warning: {words}.*", stderr)
    return line
