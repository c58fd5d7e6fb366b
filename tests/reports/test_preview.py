import json
import os
import random
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image, ImageDraw

import tfprep
from tests.support.diagnostics import codes, printed
from tests.support.records import image_file, write_records
from tfprep.batcher.options import ContentOptions, ReadOptions
from tfprep.diagnostics import collecting
from tfprep.diagnostics.reports import PreviewWarning
from tfprep.parser.spec import parse_specs
from tfprep.reports.drawing.fonts import Fonts, system_fonts
from tfprep.reports.drawing.tile import class_colour
from tfprep.reports.preview.describe import Preview
from tfprep.reports.preview.split_classes import in_class_order
from tfprep.reports.preview.view import PreviewFile
from tfprep.storage.locate import locate

NAMES = ["猫", '"><script>[red]\x1b[2J']
RED, GREEN = (200, 30, 30), (20, 220, 90)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Twelve images of mixed sizes, in class order."""
    path = tmp_path_factory.mktemp("preview") / "photos.tfrecord"
    examples = [
        {
            "image/encoded": image_file(70 + number, 90, (RED, GREEN)[number // 6]),
            "image/class/label": number // 6,
            "image/class/text": NAMES[number // 6],
            "image/filename": f"{NAMES[number // 6]}/{number}.png",
        }
        for number in range(12)
    ]
    write_records(path, examples)
    return path


def preview(data, features=None, **read):
    found = Preview(data, None, ReadOptions(**read), ContentOptions(features and parse_specs(features)))
    return found.heading, list(found.views(100, lambda: 100))


def published(path, data, **options):
    file = PreviewFile(locate(path))
    heading, views = preview(data, **options)
    for view in views:
        file.add(view)
    with collecting() as warnings:
        file.publish(heading)
    return warnings


def colours(path):
    image = Image.open(path)
    return {colour: count for count, colour in image.getcolors(image.width * image.height)}


def test_json_is_what_training_gets(photos, cli):
    done = cli(
        "batch-preview", photos, "--json", "--batch-size", 5, "--seed", 3, "--size", "8x6", "--epochs", 2
    )
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    batches = list(tfprep.batches(photos, batch_size=5, seed=3, size="8x6"))
    assert [line["batch"] for line in lines] == [0, 1, 2]
    assert [line["labels"] for line in lines] == [batch["label"].tolist() for batch in batches]
    assert [line["filenames"] for line in lines] == [batch["filename"].tolist() for batch in batches]
    assert lines[2]["features"]["image"] == {"dtype": "uint8", "shape": [2, 8, 6, 3]}
    assert done.stderr == ""


def test_class_order_is_a_warning_only_without_a_true_permutation(photos, cli):
    assert printed(cli("batch-preview", photos, "--no-shuffle").stderr, PreviewWarning.STORED_IN_CLASS_ORDER)


def test_a_worker_sees_its_share(photos, cli, tmp_path):
    (tmp_path / "cluster.json").write_text('{"work": ["a:1", "b:1"], "ps": ["c:1"]}')
    flags = ["--cluster", tmp_path / "cluster.json", "--device", "/job:work/task:1", "--pad"]
    line = json.loads(cli("batch-preview", photos, "--json", *flags).stdout)
    [batch] = tfprep.batches(photos, seed=0, part=(1, 2), pad=True)
    assert line["filenames"] == batch["filename"].tolist()
    assert line["features"]["image"]["shape"] == list(batch["image"].shape)


def test_the_mix_of_a_batch_stands_beside_the_splits(photos):
    _, views = preview(photos, batch_size=8, shuffle=False)
    assert views[0].mix[0] == (("猫", class_colour(0)), 0.75, 0.5)
    assert [(it.batch, it.split) for it in views[1].mix] == [(0, 0.5), (1, 0.5)]
    assert views[0].features["image"].shape == (8, None, 90, 3)


def test_class_order_is_told_from_chance():
    ordered = [str(number // 50) for number in range(500)]
    assert in_class_order(ordered)
    assert in_class_order(ordered * 3)
    assert not in_class_order(random.Random(0).sample(ordered, 500))
    assert not in_class_order(random.Random(0).sample(["common"] * 490 + ["rare"] * 10, 500))
    assert not in_class_order(["a"] * 9)
    assert not in_class_order(["a", "b", "c"])


def test_the_table_in_a_pipe_is_plain_text(photos, cli):
    shown = cli("batch-preview", photos, "--no-shuffle", "--batch-size", 8).stdout
    assert "labels: 0 0 0 0 0 0 1 1\n" in shown
    assert '"><script>[red]\\x1b[2J' in shown
    assert not {"\x1b", "▀"} & set(shown)


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_colour_terminal_gets_thumbnails(photos, cli, no_color):
    terminal = {"FORCE_COLOR": "1", "COLORTERM": "truecolor", "TERM": "xterm", "NO_COLOR": no_color}
    shown = cli("batch-preview", photos, "--batches", 1, env=os.environ | terminal).stdout
    assert ("38;2;20;220;90;48;2;20;220;90m▀" in shown) == ("▀" in shown) == (not no_color)
    assert "\x1b[2J" not in shown


def test_the_sheet_and_its_path(photos, cli, tmp_path):
    out = tmp_path / "new" / "sheet.png"
    assert cli("batch-preview", photos, "--out", out).stdout == f"{out}\n"
    assert min(colours(out)[RED], colours(out)[GREEN]) > 6 * 100 * 100
    assert os.listdir(out.parent) == ["sheet.png"]


def test_a_failure_leaves_the_old_file(photos, cli, tmp_path):
    (tmp_path / "cut.tfrecord").write_bytes(photos.read_bytes()[:-5])
    (tmp_path / "sheet.png").write_bytes(b"old")
    done = cli("batch-preview", tmp_path / "cut.tfrecord", "--out", tmp_path / "sheet.png", code=1)
    assert ("record 11" in done.stderr, done.stdout) == (True, "")
    assert (tmp_path / "sheet.png").read_bytes() == b"old"
    with pytest.raises(tfprep.UsageError, match=r"\.png or \.html"):
        PreviewFile(locate(tmp_path / "sheet.gif"))


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


def test_the_page_is_self_contained_and_keeps_text_as_text(photos, tmp_path):
    published(tmp_path / "page.html", photos)
    page = Page(tmp_path / "page.html")
    assert not {"script", "link"} & {tag for tag, _ in page.elements}
    sources = [attributes["src"] for _, attributes in page.elements if "src" in attributes]
    assert [source[:11] for source in sources] == ["data:image/"] * 12
    assert {"猫", '"><script>[red]\\x1b[2J'} <= set(page.texts)


def test_boxes_are_drawn_where_they_are(tmp_path):
    corners = {"xmin": [0.5, np.nan], "xmax": [0.25, 1.5], "ymin": [0.125, 0.0], "ymax": [0.75, 1.0]}
    example = {f"image/object/bbox/{name}": values for name, values in corners.items()}
    example |= {"image/encoded": image_file(80, 80), "image/object/class/text": ["fern", "moss"]}
    write_records(tmp_path / "a.tfrecord", [example])
    _, [view] = preview(tmp_path)
    assert [mark.shape[:4] for mark in view.tiles[0].marks] == [(0.125, 0.25, 0.75, 0.5), (0, 0, 1, 1)]
    assert view.labels == [["fern", "moss"]]
    published(tmp_path / "page.html", tmp_path)
    assert "left:25.00%;top:12.50%;width:25.00%;height:62.50%" in (tmp_path / "page.html").read_text()
    published(tmp_path / "sheet.png", tmp_path)
    pixels = np.asarray(Image.open(tmp_path / "sheet.png"))
    row = pixels[int(np.median(np.nonzero((pixels == RED).all(axis=2))[0]))]
    start, end = np.flatnonzero((row == class_colour(1)).all(axis=1))[[0, -1]]
    edges = np.flatnonzero((row == class_colour(0)).all(axis=1))[[0, -1]]
    assert (edges - start) / (end - start) == pytest.approx([0.25, 0.5], abs=0.01)


def test_named_pixels_are_shown(tmp_path):
    write_records(tmp_path / "a.tfrecord", [{"scan": bytes(range(6)), "label": 4}])
    _, [view] = preview(tmp_path, ["scan=uint8:2x3"])
    assert np.asarray(view.tiles[0].thumbnail)[..., 0].tolist() == [[0, 1, 2], [3, 4, 5]]
    assert (list(view.features), view.labels) == (["scan"], [4])


def test_records_without_images_are_a_table(tmp_path):
    write_records(tmp_path / "a.tfrecord", [{"<x>": 0.1, "words": ["a", "b"][: n + 1]} for n in range(2)])
    _, [view] = preview(tmp_path, shuffle=False)
    assert view.rows == (("0.1", "[a]"), ("0.1", "[a, b]"))
    assert set(view.to_json()) == {"batch", "features"}
    published(tmp_path / "page.html", tmp_path)
    assert {"<x>", "[a, b]"} <= set(Page(tmp_path / "page.html").texts)


def test_a_file_says_what_it_leaves_out(tmp_path):
    write_records(tmp_path / "a.tfrecord", [{"x": 1}] * 40)
    [warning] = published(tmp_path / "sheet.png", tmp_path, batch_size=1)
    assert (warning.code, "32" in warning) == ("BATCHES_NOT_DRAWN", True)


def drawn(fonts, text):
    image = Image.new("RGB", (200, 30))
    fonts.draw(ImageDraw.Draw(image), (0, 20), text, 14, (255, 255, 255))
    return image.tobytes()


def test_a_name_that_no_font_has_is_respelled():
    fonts = Fonts(files=[])
    assert drawn(fonts, "кот 猫") == drawn(fonts, "kot Mao")
    assert fonts.respelled == set("кот猫")


def test_a_system_font_is_found_for_another_script(tmp_path):
    if not any(file.name == "DejaVuSans.ttf" for file in system_fonts()):
        pytest.skip("DejaVu is not installed")
    (tmp_path / "broken.ttf").write_bytes(b"no font")
    fonts = Fonts([tmp_path / "broken.ttf", *system_fonts()])
    assert drawn(fonts, "кот") != drawn(fonts, "пёс")
    assert not fonts.respelled


def test_a_name_beyond_the_terminals_encoding(photos, cli):
    assert "\\u732b" in cli("batch-preview", photos, env=os.environ | {"PYTHONIOENCODING": "ascii"}).stdout


@pytest.mark.parametrize("form", ["--json", "--quiet"])
def test_a_closed_pipe_ends_it_quietly(photos, form):
    flags = [form, "--batches", "1000000", "--epochs", "1000000"]
    command = [sys.executable, "-m", "tfprep", "batch-preview", photos, *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline()
        process.stdout.close()
        assert process.wait() == 0
        assert b"Error" not in process.stderr.read()


@pytest.mark.parametrize("name", ["tfds-mnist", "tfod-raccoon", "tfx-penguin-gz", "tfx-sequence-gz"])
def test_public_records_preview_with_no_flags(shared, name):
    found = Preview(shared / "records" / name, None, ReadOptions(), ContentOptions())
    [view] = found.views(1, lambda: 32)
    assert len(view.rows if name.startswith("tfx") else view.tiles) == 32
    assert not {"STORED_IN_CLASS_ORDER", "STARTS_WITH_ONE_CLASS"} & {*codes(found.warnings)}
