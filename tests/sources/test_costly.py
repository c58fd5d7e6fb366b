"""Small files that claim to be huge are read cheaply, or refused before they are unpacked."""

import io
import json

import numpy as np
import openpyxl
import pytest

from tests.support.sources import photos, read_files, zipped
from tfprep.errors import DataError
from tfprep.sources.figures import outline_of_spans, spans_of


def excel_with(far_cell):
    book = openpyxl.Workbook()
    book.active.append(["file", "label"])
    book.active.append(["a.jpg", "cat"])
    book.active[far_cell] = "x"
    book.save(stream := io.BytesIO())
    return stream.getvalue()


def open_document_with_a_far_cell():
    cell = '<table:table-cell office:value-type="string"><text:p>x</text:p></table:table-cell>'
    gaps = '<table:table-row table:number-rows-repeated="999999"/><table:table-row>'
    gaps += '<table:table-cell table:number-columns-repeated="30"/>'
    return zipped({"content.xml": f"<table:table><table:table-row>{cell}</table:table-row>{gaps}{cell}"})


def labelme_points(names):
    shapes = [{"label": name, "shape_type": "point", "points": [[1, 1]]} for name in names]
    return json.dumps({"imagePath": "a.jpg", "shapes": shapes})


PAINTED = '<mask label="m" left="0" top="0" width="16000" height="16000" rle="0,256000000"/>'
COSTLY = {
    "t.xlsx": (excel_with("Z1048576"), "1,048,576 rows and 26 columns"),
    "t.ods": (open_document_with_a_far_cell(), "1,000,001 rows and 31 columns"),
    "a.xml": (f'<annotations><image name="a.jpg">{PAINTED}</image></annotations>', "16000x16000"),
    "a.json": (labelme_points(f"p{at % 600}" for at in range(1200)), "600 keypoints"),
}


@pytest.mark.parametrize("name", COSTLY)
def test_what_would_fill_memory_is_refused(tmp_path, name):
    content, message = COSTLY[name]
    with pytest.raises(DataError, match=message):
        read_files(tmp_path, photos("a.jpg") | {name: content})


def test_many_points_of_one_kind_are_ordinary(tmp_path):
    source = read_files(tmp_path, photos("a.jpg") | {"a.json": labelme_points(["head"] * 3000)})
    assert source.parts[0].objects.all.keypoints.shape == (3000, 1, 3)


@pytest.mark.parametrize("seed", range(30))
def test_painted_patches_need_no_canvas(seed):
    random = np.random.default_rng(seed)
    canvas, spans = np.zeros((19, 18), np.bool_), []
    for top, left in random.integers(0, 14, (3, 2)).tolist():
        patch = random.random((5, 4)) < random.random()
        canvas[top : top + 5, left : left + 4] |= patch
        spans.append(spans_of(patch, left - 4, top - 4))
    assert np.array_equal(outline_of_spans(np.concatenate(spans), (9, 8)).mask((9, 8)), canvas[4:13, 4:12])
