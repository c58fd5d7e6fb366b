"""What convert stores of images that a reader or a decoder would get wrong."""

import pytest

import tfprep
from tests.support.converted import examples, manifest
from tests.support.diagnostics import said
from tests.support.masks import photo, png
from tests.support.pictures import noise
from tests.support.sources import write
from tfprep.converter.history.receipts import EncodeStats, Receipt, unreadable
from tfprep.dataset.report import Note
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
