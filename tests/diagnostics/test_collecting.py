import json
import pickle

import pytest

from tests.support.diagnostics import codes
from tfprep.diagnostics import Code, collecting, repeat, warn


class Trial(Code):
    ODD = "{where} is odd."


def test_a_warning_is_text_with_a_code_and_is_collected_once():
    with collecting() as found:
        for where in "a{b}", "c", "a{b}":
            warn(Trial.ODD, where=where)
    assert json.dumps(found) == '["a{b} is odd.", "c is odd."]'
    assert codes(pickle.loads(pickle.dumps(found))) == ["ODD", "ODD"]


def test_an_inner_block_keeps_its_warnings_until_they_are_repeated():
    with collecting() as outer:
        with collecting() as inner:
            warn(Trial.ODD, where="a")
        assert outer == []
        repeat(inner)
    assert outer == ["a is odd."]


def test_a_warning_that_nothing_collects_is_not_lost():
    with pytest.warns(UserWarning, match="a is odd"):
        warn(Trial.ODD, where="a")
