"""Matching warnings by their codes, so that their words can change."""


def codes(warnings):
    """The names of these warnings' codes, in order."""
    return [warning.code for warning in warnings]


def said(warnings, code):
    """The text of the one warning with this code, for checking the names and numbers in it."""
    [text] = [warning for warning in warnings if warning.code == code]
    return text
