"""Masks, keypoints and targets in the preview, in inspect and in verify."""

import json
import random
import tracemalloc

import numpy as np
import pytest

import tfprep
from tests.batcher.test_odd_records import USUAL, odd_record
from tests.support.annotated import IDS, OBJECT, png, posed, segmented
from tests.support.diagnostics import printed
from tests.support.pictures import noise, saved
from tests.support.records import image_file, write_records
from tfprep.batcher.options import ContentOptions, ReadOptions
from tfprep.cli.record_views import show_records
from tfprep.diagnostics.batches import OrderWarning
from tfprep.images.augment import Augmentation
from tfprep.parser import keys
from tfprep.parser.spec import parse_specs
from tfprep.reports.drawing.tile import GREY
from tfprep.reports.preview.describe import Preview
from tfprep.reports.preview.view import ColumnType
from tfprep.schema.annotations.kind import Dot, Rectangle
from tfprep.schema.labels import PERSON


def stored(tmp_path, *records):
    write_records(tmp_path / "a.tfrecord", records)
    return tmp_path / "a.tfrecord"


def views(data, content=None, **read):
    return list(Preview(data, None, ReadOptions(**read), content or ContentOptions()).views(9, lambda: 9))


@pytest.fixture
def segmentation(tmp_path):
    for folder, file in {"images": image_file(*IDS.shape), "masks": png(IDS)}.items():
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.png").write_bytes(file)
    tfprep.convert(tmp_path, tmp_path.with_name(f"{tmp_path.name}-out"), workers=1)
    return tmp_path.with_name(f"{tmp_path.name}-out")


def test_a_mask_is_tinted_where_it_is(tmp_path):
    [view] = views(stored(tmp_path, segmented()))
    [tile] = view.tiles
    assert [tag.name for tag in tile.tints] == ["2", "ignore"]
    assert np.array_equal(np.asarray(tile.thumbnail).any(axis=2), IDS > 0)
    assert tile.thumbnail.getpixel((90, 20)) == pytest.approx(np.array(tile.tints[0].colour) / 2, abs=2)
    assert tile.tints[1].colour == GREY
    assert [share.batch for share in view.mix] == pytest.approx([5 / 7, 2 / 7])


@pytest.mark.parametrize("features", [None, parse_specs(f"{keys.ENCODED}=image")])
def test_marks_follow_the_augmentation_that_training_gets(tmp_path, features):
    data = stored(tmp_path, *[posed()] * 7)
    content = ContentOptions(features, size=(70, 70), augment=Augmentation.parse("crop,flip"))
    batches = tfprep.batches(data, size=70, augment="crop,flip", seed=4, batch_size=3, epochs=2)
    for view, batch in zip(views(data, content, seed=4, batch_size=3, epochs=2), batches, strict=True):
        for row, tile in enumerate(view.tiles):
            boxes = [it.shape[:4] for it in tile.marks if isinstance(it.shape, Rectangle)]
            dots = [list(it.shape[:2]) for it in tile.marks if isinstance(it.shape, Dot)]
            assert np.array_equal(np.reshape(boxes, (-1, 4)), batch["boxes"][row])
            assert dots == [[y, x] for y, x, seen in batch["keypoints"][row].reshape(-1, 3).tolist() if seen]
            assert np.array_equal(np.asarray(tile.thumbnail).any(axis=2), batch["masks"][row].any(axis=0))


@pytest.mark.parametrize("options", [{"pad": True}, {"size": (9, 7)}, {"size": (9, 7), "pad": True}])
@pytest.mark.parametrize("drop_remainder", [False, True])
def test_the_types_are_those_of_the_batches(tmp_path, options, drop_remainder):
    small = {keys.ENCODED: image_file(9, 200), keys.OBJECT_MASK: png(np.ones((9, 200), np.uint8))}
    data = stored(tmp_path, *[posed(), posed(**small)] * 4)
    read = {"batch_size": 3, "epochs": 2, "drop_remainder": drop_remainder}
    expected = [
        {key: ColumnType.of(it) for key, it in batch.items()}
        for batch in tfprep.batches(data, seed=0, **options, **read)
    ]
    assert [view.features for view in views(data, ContentOptions(**options), **read)] == expected


def test_a_preview_holds_no_batch_of_whole_images(tmp_path):
    ids = np.ones((1500, 2000), np.uint8)
    masks = {keys.OBJECT_MASK: [png(ids)] * 12, **dict.fromkeys(keys.BOX_CORNERS, [0.5] * 12)}
    data = stored(tmp_path, *[{keys.ENCODED: image_file(*ids.shape, kind="JPEG"), **masks}] * 6)
    tracemalloc.start()
    views(data, threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6 * 3 * ids.size


def test_no_batch_has_a_reason(tmp_path, cli):
    done = cli("batch-preview", stored(tmp_path, *[{"x": 1}] * 5), "--drop-remainder", "--epochs", 10**9)
    assert printed(done.stderr, OrderWarning.NO_WHOLE_BATCH)


def test_a_record_unlike_the_sample_is_previewed(tmp_path):
    data = stored(tmp_path, *[{"x": 1}] * 1000, {"x": [1, 2]})
    *_, last = views(data, ContentOptions(pad=True), shuffle=False, batch_size=999)
    assert last.rows == (("[1, 0]",), ("[1, 2]",))


@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::UserWarning")
def test_odd_records_are_shown_unless_batches_refuse_them(tmp_path):
    chance, shown = random.Random(0), 0
    for _ in range(150):
        usual = chance.choice([*USUAL, posed(), segmented()])
        data = stored(
            tmp_path, *(odd_record(chance, usual) if chance.random() < 0.5 else usual for _ in range(3))
        )
        options = {"pad": chance.random() < 0.5, **chance.choice([{}, {"size": (3, 3), "fit": "crop"}])}
        assert tfprep.verify(data, images=True).records == tfprep.inspect(data).records == 3
        try:
            [view] = views(data, ContentOptions(**options))
        except tfprep.TfprepError:
            with pytest.raises(tfprep.TfprepError):
                list(tfprep.batches(data, **options))
        else:
            assert len(view.tiles or view.rows) <= view.size == 3
            shown += 1
    assert shown


def test_float_pixels_are_shown_as_the_picture_that_they_are(tmp_path):
    pixels = noise(8, 8, 3)
    [view] = views(stored(tmp_path, {"image_raw": (pixels / np.float32(255)).tobytes(), "label": 3}))
    assert np.array_equal(view.tiles[0].thumbnail, pixels)
    assert (view.features["image_raw"], view.labels) == (("float32", (1, 8, 8, 3)), [3])


def test_a_name_alone_is_a_table(tmp_path):
    assert views(stored(tmp_path, {"filename": "a.jpg", "label": 1}))[0].rows == (("1", "a.jpg"),)


def test_targets_are_captions_and_are_summed_up(tmp_path):
    for number in range(2):
        (tmp_path / f"{number}.png").write_bytes(image_file(colour=(number, 0, 0)))
    (tmp_path / "ages.csv").write_text("file,age\n0.png,1.5\n1.png,4.5\n")
    tfprep.convert(tmp_path / "ages.csv", tmp_path / "out", targets=["age"], shuffle=False, workers=1)
    [view] = views(tmp_path / "out", shuffle=False)
    assert ([tile.caption for tile in view.tiles], view.targets) == (["age 1.5", "age 4.5"], [[1.5], [4.5]])
    found = tfprep.inspect(tmp_path / "out").to_json()
    assert found["targets"] == {"age": {"count": 2, "min": 1.5, "max": 4.5, "mean": 3, "std": 1.5}}
    assert tfprep.verify(tmp_path / "out", images=True)


def test_inspect_counts_pixels_and_names_keypoints(tmp_path, capsys):
    found = tfprep.inspect(stored(tmp_path, segmented(), segmented())).to_json()
    assert (found["class_counts"], found["pixels"]) == ({"0": 12_000, "2": 4800}, 16_800)
    assert tfprep.inspect(stored(tmp_path, segmented(label=7))).class_counts == {"7": 1}
    show_records(people := tfprep.inspect(stored(tmp_path, posed())))
    assert people.to_json()["keypoints"]["flip_pairs"] == [[0, 1]]
    assert "left_tip   right_tip" in capsys.readouterr().out


def test_stats_are_those_of_all_training_pixels(tmp_path, capsys):
    images = [noise(5, 7, 3), noise(9, 2, 1), noise(4, 4, 3) // 2]
    records = [{"image": saved(it.squeeze(), "PNG"), "label": int(row > 0)} for row, it in enumerate(images)]
    write_records(tmp_path / "train.tfrecord", records)
    write_records(tmp_path / "test.tfrecord", records[:1])
    found = tfprep.inspect(tmp_path, stats=True)
    stats = found.to_json()["stats"]
    values = np.concatenate([np.broadcast_to(it, (*it.shape[:2], 3)).reshape(-1, 3) for it in images]) / 255
    assert stats["mean"] == pytest.approx(values.mean(axis=0))
    assert stats["std"] == pytest.approx(values.std(axis=0))
    assert stats["class_weights"] == {"0": 1.5, "1": 0.75}
    show_records(found)
    assert "--mean {:.4f},{:.4f},{:.4f} --std ".format(*stats["mean"]) in capsys.readouterr().out


@pytest.mark.parametrize(
    ("record", "words"),
    [
        (segmented(**{keys.MASK: png(IDS[1:])}), "79x120 mask"),
        (segmented(**{keys.MASK: png(IDS)[:60]}), "bad mask"),
        (posed(**{keys.OBJECT_MASK: [png(OBJECT)] * 2}), "1 box, but 2 values in 'image/object/mask'"),
        (posed(**{keys.OBJECT_MASK: png(OBJECT[1:])}), "79x120 mask"),
        (posed(**{keys.KEYPOINT_X: 0.5}), "no whole sets of 2"),
        (posed(**{keys.KEYPOINT_VISIBILITY: [2, 7]}), "visibility 7"),
        (
            posed(
                **dict.fromkeys((keys.KEYPOINT_X, keys.KEYPOINT_Y), [0.5] * 4),
                **{keys.KEYPOINT_VISIBILITY: [2] * 4},
            ),
            "1 box, but 2 sets of 2 keypoints",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_verify_names_a_bad_annotation(tmp_path, record, words):
    sound = segmented() if keys.MASK in record else posed()
    [fault] = tfprep.verify(stored(tmp_path, sound, record, sound), images=True).faults
    assert (fault.record, words in fault.message) == (1, True)


def test_verify_holds_masks_to_the_manifest(segmentation):
    assert tfprep.verify(segmentation, images=True)
    manifest = json.loads((file := segmentation / "manifest.json").read_text())
    manifest["splits"]["train"]["class_counts"][manifest["classes"][2]] += 1
    file.write_text(json.dumps(manifest))
    assert "2,400 pixels, not 2,401" in tfprep.verify(segmentation, images=True).faults[0].message
    file.write_text(json.dumps(manifest | {"classes": manifest["classes"][:2]}))
    assert "its mask has the id 2" in tfprep.verify(segmentation, images=True).faults[0].message


def test_a_fault_among_many_like_raw_records_is_found(tmp_path):
    records = [
        {"image_raw": noise(8, 8, seed=n).tobytes(), "height": 8, "width": 8, "label": n % 3}
        for n in range(60)
    ]
    records[41]["width"] = records[7]["width"] = 9
    data = stored(tmp_path, *records)
    checked = tfprep.verify(data, images=True)
    assert ([fault.record for fault in checked.faults], checked.images) == ([7, 41], 60)
    found = tfprep.inspect(data)
    assert (found.class_counts, found.images.sizes) == (dict.fromkeys("012", 20), {(8, 8): 58, (8, 9): 2})


def test_cocos_keypoints_are_joined_in_other_peoples_records(tmp_path):
    points = {keys.KEYPOINT_X: [0.5] * 17, keys.KEYPOINT_Y: [0.5] * 17, keys.KEYPOINT_VISIBILITY: [2] * 17}
    found = tfprep.inspect(stored(tmp_path, posed(**points, **{keys.KEYPOINT_TEXT: PERSON.names})))
    assert len(found.keypoints.edges) == 19


def test_progress_counts_records_within_a_batch(tmp_path):
    write_records(tmp_path / "a.tfrecord", [{"image": image_file()}] * 5)
    preview = Preview(tmp_path, None, ReadOptions(batch_size=2, epochs=1), ContentOptions())
    steps = []
    list(preview.views(2, lambda: 0, lambda *step: steps.append(step)))
    assert steps == [("reading", done, 4) for done in (1, 2, 3, 4)]
