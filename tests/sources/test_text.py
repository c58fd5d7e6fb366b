import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.diagnostics import codes
from tests.support.drawn import labelme_json, shape
from tests.support.sources import coco_json, labels, photos, read_files, samples, voc_xml, write
from tfprep.diagnostics import collecting
from tfprep.errors import DataError, UsageError
from tfprep.sources.class_names import read_class_names
from tfprep.sources.opening.text import TextReader
from tfprep.sources.options import SourceOptions
from tfprep.storage.files import CHUNK_BYTES
from tfprep.storage.locate import locate

BOX = "0 0.5 0.5 0.2 0.2"
NAMED_CAFE = {
    "table": {"labels.csv": "file,label\na.jpg,café"},
    "coco": {
        "a.json": coco_json({1: "a.jpg"}, [(1, 1, [1, 1, 2, 2])], [{"id": 1, "name": "NAME"}]).replace(
            "NAME", "café"
        )
    },
    "labelme": {
        "a.json": labelme_json("a.jpg", shape("NAME", "rectangle", (1, 1), (4, 4))).replace("NAME", "café")
    },
    "voc": {"a.xml": voc_xml("a.jpg", ("café", 1, 2, 3, 4))},
    "yaml": {"data.yaml": "names: [café]", "a.txt": BOX},
    "class file": {"classes.txt": "café", "a.txt": BOX},
}


@given(st.text(st.characters(codec="utf-8", exclude_characters="\ufeff\0"), max_size=40))
def test_valid_utf_8_is_read_as_utf_8(text):
    reader = TextReader()
    assert reader.decode(text.encode(), "a") == text
    with collecting() as warnings:
        reader.warn(lambda table: True)
    assert not warnings


@pytest.mark.parametrize("text", ["é\n", "cat", "x\tcat ©;", "id,label\r\n1,Größe"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_short_text_in_each_encoding(text, encoding):
    assert TextReader().decode(text.encode(encoding), "a") == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_needs_no_byte_order_mark(tmp_path, encoding):
    files = photos("a.jpg") | {
        "t.csv": "file,label\na.jpg,café".encode(encoding),
        "c": "cat".encode(encoding),
    }
    assert labels(read_files(tmp_path, files)) == {"a.jpg": "café"}
    assert read_class_names(locate(tmp_path / "data/c")) == ("cat",)


@pytest.mark.parametrize(
    ("files", "names"),
    [
        ({"labels.txt": "z \n \ncrane\ncrane\n", "manifest.json": "{}"}, ("z ", " ", "crane", "crane")),
        ({"labels.txt": " \ncat\ndog\n"}, (" ", "cat", "dog")),
        ({"labels.txt": "cat\ncat \n"}, ("cat", "cat ")),
        ({"labels.txt": "crane \n \ncrane\n \n"}, ("crane", "crane")),
    ],
)
def test_a_datasets_labels_are_read_to_the_letter(tmp_path, files, names):
    assert read_class_names(locate(write(tmp_path, files) / "labels.txt"), may_repeat=True) == names


@pytest.mark.parametrize("files", NAMED_CAFE.values(), ids=NAMED_CAFE)
@pytest.mark.parametrize(("encoding", "warnings"), [("utf-8", 0), ("cp1252", 1)])
def test_a_legacy_encoding_gives_a_warning(tmp_path, files, encoding, warnings):
    saved = {name: text.encode(encoding) for name, text in files.items()}
    source = read_files(tmp_path, photos("a.jpg") | saved)
    assert labels(source) == {"a.jpg": "café"}
    assert codes(source.warnings).count("READ_AS_WINDOWS_1252") == warnings


@pytest.mark.parametrize("kind", ["table", "class file", "labelme"])
def test_the_named_encoding_is_used(tmp_path, kind):
    saved = {name: text.replace("café", "猫").encode("gbk") for name, text in NAMED_CAFE[kind].items()}
    source = read_files(tmp_path, photos("a.jpg") | saved, text_encoding="gbk")
    assert labels(source) == {"a.jpg": "猫"}
    assert not source.warnings


@pytest.mark.parametrize("files", NAMED_CAFE.values(), ids=NAMED_CAFE)
def test_the_named_encoding_reaches_every_format(tmp_path, files):
    saved = {name: text.replace("café", "小狗").encode("gbk") for name, text in files.items()}
    source = read_files(tmp_path, photos("a.jpg") | saved, text_encoding="gbk")
    assert labels(source) == {"a.jpg": "小狗"}
    assert not source.warnings


@pytest.mark.parametrize("kind", ["coco", "voc", "yaml"])
def test_annotations_in_utf_8_outweigh_the_flag_with_a_warning(tmp_path, kind):
    source = read_files(tmp_path, photos("a.jpg") | NAMED_CAFE[kind], text_encoding="gbk")
    assert labels(source) == {"a.jpg": "café"}
    assert codes(source.warnings) == ["READ_AS_UTF_8"]


def test_an_image_inside_a_labelme_file_is_read_in_the_named_encoding(tmp_path):
    # In Shift JIS, the second byte of this character is a backslash.
    stored = labelme_json("a.jpg", shape("NAME", "rectangle", (1, 1), (4, 4)), image=b"pixels")
    files = {"a.json": stored.replace("NAME", "表").encode("shift_jis")}
    [sample] = samples(read_files(tmp_path, files, text_encoding="shift_jis"))
    assert (sample.data, sample.labels) == (b"pixels", ("表",))


def test_a_class_file_in_gbk(tmp_path):
    path = locate(write(tmp_path, {"c": "猫\n狗\n".encode("gbk")}) / "c")
    with collecting() as warnings:
        assert read_class_names(path, encoding="gbk") == ("猫", "狗")
    assert not warnings
    with collecting() as warnings:
        read_class_names(path)
    assert codes(warnings) == ["READ_AS_WINDOWS_1252"]
    with pytest.raises(DataError, match="not valid UTF-8"):
        read_class_names(path, encoding="utf-8")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("offset", [-1, 100])
def test_a_tables_first_accent_may_come_late(tmp_path, monkeypatch, encoding, offset):
    monkeypatch.setattr("tfprep.sources.opening.text._BLOCK_BYTES", CHUNK_BYTES)
    start = "file,label\na.jpg,cat\n" + (" " * 999 + "\n") * (CHUNK_BYTES // 1000 - 1)
    table = start.ljust(CHUNK_BYTES + offset - len("b.jpg,caf"), "\n") + "b.jpg,café\n"
    source = read_files(tmp_path, photos("a.jpg", "b.jpg") | {"labels.csv": table.encode(encoding)})
    assert labels(source) == {"a.jpg": "cat", "b.jpg": "café"}


@pytest.mark.parametrize("name", ["", "klingon", "base64", "rot13"])
def test_only_a_text_encoding_is_accepted(name):
    with pytest.raises(UsageError, match="--text-encoding"):
        SourceOptions(text_encoding=name)
