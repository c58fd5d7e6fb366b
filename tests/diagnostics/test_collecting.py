import json
import pickle
import warnings

import pytest

from tests.support.diagnostics import codes
from tfprep.diagnostics import Code, Remark, collecting, repeat, warn


class Trial(Code):
    ODD = "{where} is odd."


class TrialRemark(Remark):
    EVEN = "{where} is even."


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


def test_a_remark_is_collected_with_the_warnings_and_stays_a_remark():
    with collecting() as found:
        warn(TrialRemark.EVEN, where="b")
        warn(Trial.ODD, where="a")
    copies = pickle.loads(pickle.dumps(found))
    assert [(it.code, it.is_remark) for it in copies] == [("EVEN", True), ("ODD", False)]


def test_a_remark_that_nothing_collects_is_no_python_warning():
    with warnings.catch_warnings(record=True, action="always") as caught:
        warn(TrialRemark.EVEN, where="b")
    assert caught == []
