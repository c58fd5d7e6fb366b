import numpy as np
import pytest
from PIL import Image

from tests.reports.test_preview import Page
from tfprep.reports.drawing.document import Heading, Section, TextTable, TileGrid
from tfprep.reports.drawing.file import DrawingFile
from tfprep.reports.drawing.tile import Palette, Tile, as_pixels, class_colour
from tfprep.schema.annotations.kind import Dot, Line, Rectangle, Tint
from tfprep.schema.labels import Label
from tfprep.storage.locate import locate

BLACK = np.zeros((100, 100, 3), np.uint8)
LABEL = Label(0, "traffic light")


def written(path, *blocks, text="title"):
    DrawingFile(locate(path)).write(Heading(text, text, (text,)), [Section(text, blocks, [text])])
    return path


def test_every_text_on_a_page_stays_text(tmp_path):
    text = '"><script>x</script>'
    label = Label(0, text)
    marks = [Rectangle(0, 0, 1, 1, label), Tint(BLACK[..., 0] == 0, label), Dot(0, 0, True, label)]
    tile = Tile.of(BLACK, Palette(), marks=marks, notes=[text], filename=text)
    table = TextTable([text], [[text]], [text], {(0, 0): (class_colour(0), 1)})
    page = Page(written(tmp_path / "a.html", TileGrid([tile, tile], group=2), table, text=text))
    assert "script" not in {tag for tag, _ in page.elements}
    assert page.texts.count(text) == 18


def test_a_narrow_box_at_the_edge_has_its_whole_name(tmp_path):
    def name_width(left, right):
        tile = Tile.of(BLACK, Palette(), marks=[Rectangle(0.5, left, 0.52, right, LABEL)])
        pixels = np.asarray(Image.open(written(tmp_path / "a.png", TileGrid([tile]))))
        return (pixels == class_colour(0)).all(axis=2).sum(axis=1).max()

    assert name_width(0.98, 1) == pytest.approx(name_width(0.1, 0.12), abs=1)
    assert name_width(0.98, 1) > 50


@pytest.mark.parametrize("coarse", [False, True])
def test_a_skeleton_is_drawn_where_it_is(coarse):
    tile = Tile.of(BLACK, Palette(), marks=[Line(0.2, 0.1, 0.2, 0.6, LABEL), Dot(0.8, 0.3, False, LABEL)])
    drawn = np.asarray(tile.picture((100, 100), coarse=coarse)).any(axis=2)
    assert drawn[19:21, 12:58].any(axis=0).all()
    assert np.argwhere(drawn[50:]).mean(axis=0) == pytest.approx([29.5, 29.5], abs=1)


@pytest.mark.parametrize(
    ("values", "shown"),
    [([0, 0.2], [0, 51]), ([3, 200], [3, 200]), ([-1, 1], [0, 255]), ([0, 4000], [0, 255])],
)
def test_numbers_of_any_range_can_be_looked_at(values, shown):
    assert as_pixels(np.array([values], np.float32)).ravel().tolist() == shown
