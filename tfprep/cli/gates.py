"""The flags with which `export` and `verify` judge a model on `--data`."""

from tfprep.cli.manual import option, switch

PANEL = "Gates for a model"

MIN_ACCURACY = option(PANEL, "A", "Fail a classifier whose accuracy is less, from 0 to 1.")
MIN_F1 = option(PANEL, "A", "Fail a classifier whose mean F1 over the classes is less.")
MIN_MAP = option(PANEL, "A", "Fail a detector whose COCO mAP is less.")
MIN_MIOU = option(PANEL, "A", "Fail a segmenter whose mean IoU is less.")
MAX_MAE = option(PANEL, "E", "Fail a regressor whose mean absolute error is more.")
MATCH_IDS = switch(PANEL, "--match-ids", "Match classes by id, although their names differ.")
