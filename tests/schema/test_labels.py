from tfprep.schema.labels import Classes, Label

TOO_LONG = b"x" * 300


def test_a_text_too_long_for_a_name_leaves_the_others_with_their_ids():
    assert Classes().labels([4, 7], [TOO_LONG, b"cat"]) == [Label(4, "4"), Label(7, "cat")]


def test_without_an_id_a_text_too_long_for_a_name_is_no_label():
    assert Classes().labels([], [TOO_LONG, b"cat"]) == [Label(None, "cat")]
