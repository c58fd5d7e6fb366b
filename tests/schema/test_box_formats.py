import numpy as np
import pytest

from tfprep.box_formats import from_corners, to_corners

WRITTEN = {"yxyx": [2, 1, 8, 5], "xyxy": [1, 2, 5, 8], "xywh": [1, 2, 4, 6], "cxcywh": [3, 5, 4, 6]}


@pytest.mark.parametrize("box_format", WRITTEN)
def test_one_box_in_each_format(box_format):
    numbers, corners = np.float32([WRITTEN[box_format]]), np.float32([WRITTEN["yxyx"]])
    assert to_corners(numbers, box_format).tolist() == corners.tolist()
    assert from_corners(corners, box_format).tolist() == numbers.tolist()
