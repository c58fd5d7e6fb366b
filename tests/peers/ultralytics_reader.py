"""Load a dataset as Ultralytics' trainer does, and print the objects of `train` and `val` as JSON."""

import json
import sys
from pathlib import Path

from ultralytics import settings
from ultralytics.cfg import get_cfg
from ultralytics.data.build import build_yolo_dataset
from ultralytics.data.utils import check_det_dataset
from ultralytics.utils import USER_CONFIG_DIR

settings.update(sync=False)
(USER_CONFIG_DIR / "Arial.ttf").touch()  # Or it would try to download the font of its plots.

dataset_file, task, side = sys.argv[1:]
data = check_det_dataset(dataset_file, autodownload=False)
config = get_cfg(overrides={"task": task, "imgsz": int(side), "mask_ratio": 1, "overlap_mask": False})
found = {}
for key in "train", "val":
    found[key] = {}
    for sample in build_yolo_dataset(config, data[key], 1, data, mode="val"):
        objects = {name: sample[name].tolist() for name in ("bboxes", "masks", "keypoints") if name in sample}
        objects["classes"] = [data["names"][int(number)] for number in sample["cls"]]
        found[key][Path(sample["im_file"]).name] = objects
json.dump(found, sys.stdout)
