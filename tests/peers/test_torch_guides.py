"""The guides that need PyTorch run as written, with the published models that they name."""

import json
import shutil

import pytest

from tests.support.guides import Guide

pytestmark = pytest.mark.timeout(900)  # The first run downloads each model.


@pytest.fixture
def follow(peer, tmp_path):
    torch = peer("torch")
    settings = {"PYTHONPATH": torch.environment["PYTHONPATH"], "HF_HUB_DISABLE_TELEMETRY": "1"}
    python = str(torch.python), "-m", "tests.peers.torchvision_ops"
    return lambda name: Guide(name, tmp_path, python, **settings)


def test_pytorch(follow, shared, tmp_path):
    for folder in (shared / "ants-bees").glob("*/*"):
        copy = tmp_path / "photos" / folder.relative_to(shared / "ants-bees")
        copy.mkdir(parents=True)
        for photo in sorted(folder.glob("*.jpg"))[:32]:
            shutil.copy(photo, copy)
    shutil.copy(min((shared / "ants-bees/val/bees").iterdir()), tmp_path / "new.jpg")
    guide = follow("pytorch")

    guide.next_step()

    assert guide.next_step().stdout == "bees\n"
    assert not guide.steps


def test_published_model(follow, shared, tmp_path):
    (tmp_path / "new-photos").mkdir()
    for photo in sorted((shared / "detection/coco-tiny").rglob("*.jpg"))[:2]:
        shutil.copy(photo, tmp_path / "new-photos")
    guide = follow("published-model")
    guide.next_step()
    guide.next_step()

    [file] = (tmp_path / "to-check").rglob("*.json")
    coco = json.loads(file.read_text())
    best = max(coco["annotations"], key=lambda annotation: annotation["score"])
    best["bbox"] = [0, 0, 20, 20]
    file.write_text(json.dumps(coco))
    guide.next_step()

    assert not guide.steps
    scored = json.loads(guide.run("tfprep verify build/serving --data build/checked --json").stdout)
    assert 0.3 < scored["map"] < 1
