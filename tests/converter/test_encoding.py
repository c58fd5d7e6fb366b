"""What convert stores of images that a reader or a decoder would get wrong."""

import numpy as np
import pytest

import tfprep
from tests.support.converted import examples, manifest
from tests.support.diagnostics import said
from tests.support.masks import photo, png
from tests.support.pictures import noise, saved
from tests.support.sources import write
from tfprep.converter.history.receipts import EncodeStats, Receipt, unreadable
from tfprep.dataset.report import Note
from tfprep.images.prepare import prepare_file
from tfprep.images.recipe import Recipe
from tfprep.storage.locate import locate


def test_pngs_among_jpegs_get_a_remark_whose_cure_keeps_the_jpegs(tmp_path):
    files = {"cat/a.jpg": photo(0), "cat/b.jpg": photo(1), "dog/c.jpg": png(noise(8, 8, 3))}
    source, out = write(tmp_path / "s", files), tmp_path / "out"
    result = tfprep.convert(source, out)
    assert result.warnings == ()
    remark = said(result.remarks, "PNGS_AMONG_JPEGS")
    assert all(text in remark for text in ("1 PNG", "2 JPEGs", "--encoding keep-jpeg"))
    assert not tfprep.convert(source, out, encoding="keep-jpeg", shuffle=False).diagnostics
    *kept, converted = (record["image/encoded"][0] for record in examples(out))
    assert kept == [photo(0), photo(1)]
    assert converted.startswith(b"\xff\xd8")
    assert manifest(out)["recipe"]["encoding"] == "keep-jpeg"


@pytest.mark.parametrize(("reason", "trusted"), [("truncated", True), (unreadable(OSError()).reason, False)])
def test_a_receipt_is_not_trusted_about_a_file_that_could_not_be_read(tmp_path, reason, trusted):
    Receipt("key", 0, "0", EncodeStats.of_rejection(Note("a.jpg", "rejected", reason))).write(
        locate(tmp_path / "r")
    )
    assert Receipt.read(locate(tmp_path / "r")).is_final == trusted


def deep_colour_jpeg_2000(grey, **options):
    """Pillow writes 16 bits only for grey, so its one channel is declared, and stored, three times."""
    data = saved(grey, "JPEG2000", no_jp2=True, num_resolutions=1, **options)
    tile = data.index(b"\xff\x90")
    packets = data[tile + 14 : -2] * 3
    header = (
        data[:4] + (47).to_bytes(2) + data[6:40] + (3).to_bytes(2) + data[42:45] * 3 + data[45 : tile + 6]
    )
    return header + (14 + len(packets)).to_bytes(4) + data[tile + 10 : tile + 14] + packets + data[-2:]


def test_white_stays_white_in_a_jpeg_2000_of_16_bit_colour():
    grey = np.array([[0, 100, 0x8000, 0xFF00, 0xFF80, 0xFFFF]] * 4, np.uint16)
    stored = prepare_file(deep_colour_jpeg_2000(grey), Recipe(), raw=True)
    assert list(stored.data[:18:3]) == [0, 0, 128, 255, 255, 255]
    lossy = prepare_file(deep_colour_jpeg_2000(grey, irreversible=True), Recipe())
    assert "white cannot be told from black" in lossy.detail
