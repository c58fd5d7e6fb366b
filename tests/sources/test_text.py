import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.drawn import labelme_json, shape
from tests.support.sources import coco_json, labels, photos, read_files, samples, voc_xml, write
from tfprep.errors import DataError, UsageError
from tfprep.sources.class_names import read_class_names
from tfprep.sources.opening.text import composed, decoded
from tfprep.sources.options import SourceOptions
from tfprep.storage.locate import locate
from tfprep.text import storable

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
    assert decoded(text.encode(), "a", None) == text


@pytest.mark.parametrize("text", ["é\n", "cat", "x\tcat ©;", "id,label\r\n1,Größe"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_short_text_in_each_encoding(text, encoding):
    assert decoded(text.encode(encoding), "a", None) == decoded(text.encode(encoding), "a", "gbk") == text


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
def test_a_legacy_encoding_must_be_named(tmp_path, files):
    saved = photos("a.jpg") | {name: text.encode("cp1252") for name, text in files.items()}
    with pytest.raises(DataError, match="--text-encoding cp1252"):
        read_files(tmp_path, saved)
    assert labels(read_files(tmp_path, saved, text_encoding="cp1252")) == {"a.jpg": "café"}


@pytest.mark.parametrize("kind", ["table", "class file"])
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
def test_annotations_in_utf_8_outweigh_the_flag(tmp_path, kind):
    source = read_files(tmp_path, photos("a.jpg") | NAMED_CAFE[kind], text_encoding="gbk")
    assert labels(source) == {"a.jpg": "café"}
    assert not source.warnings


@pytest.mark.parametrize("encoding", ["gbk", "shift_jis"])
def test_xml_is_read_in_the_encoding_that_it_declares(tmp_path, encoding):
    text = f'<?xml version="1.0" encoding="{encoding}"?>' + voc_xml("a.jpg", ("猫", 1, 2, 3, 4))
    assert labels(read_files(tmp_path, photos("a.jpg") | {"a.xml": text.encode(encoding)})) == {"a.jpg": "猫"}


def test_an_image_inside_a_labelme_file_is_read_in_the_named_encoding(tmp_path):
    # In Shift JIS, the second byte of this character is a backslash.
    stored = labelme_json("a.jpg", shape("NAME", "rectangle", (1, 1), (4, 4)), image=b"pixels")
    files = {"a.json": stored.replace("NAME", "表").encode("shift_jis")}
    [sample] = samples(read_files(tmp_path, files, text_encoding="shift_jis"))
    assert (sample.data, sample.labels) == (b"pixels", ("表",))


def test_a_class_file_in_gbk(tmp_path):
    path = locate(write(tmp_path, {"c": "猫\n狗\n".encode("gbk")}) / "c")
    assert read_class_names(path, encoding="gbk") == ("猫", "狗")
    with pytest.raises(DataError, match="not valid UTF-8"):
        read_class_names(path)


def test_a_tables_first_accent_may_come_late(tmp_path):
    table = "file,label\n" + "a.jpg,cat\n" * 2000 + "b.jpg,café\n"
    with pytest.raises(DataError, match="--text-encoding"):
        read_files(tmp_path, photos("a.jpg", "b.jpg") | {"labels.csv": table.encode("cp1252")})


@pytest.mark.parametrize("name", ["", "klingon", "base64", "rot13"])
def test_only_a_text_encoding_is_accepted(name):
    with pytest.raises(UsageError, match="--text-encoding"):
        SourceOptions(text_encoding=name)


def test_a_utf8_file_name_survives_an_ascii_locale():
    undecoded = "café".encode().decode("ascii", "surrogateescape")
    assert storable(undecoded) == composed(undecoded) == "café"
    assert storable("café".encode("latin-1").decode("ascii", "surrogateescape")) == "caf\\xe9"
