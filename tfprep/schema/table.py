"""The schemas that convert writes. Callers read a schema's attributes, and never compare its name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tfprep.parser import keys
from tfprep.parser.encode import FeatureValue, FeatureValues
from tfprep.parser.roles import Roles
from tfprep.parser.spec import Kind
from tfprep.schema.labels import Label

COPIED = "records"
"""The manifest's schema for other people's records, which convert copied unchanged. It has no row."""


@dataclass(frozen=True)
class RecordSchema:
    name: str
    roles: Roles
    features: Mapping[str, Kind]
    """What every record has. The labels are left out, since a dataset may have none."""
    feature_bytes: int
    """About how much a record holds beside its image, for planning shards."""
    first_label: int = 0
    """The first class id, unless the user chooses another."""

    @property
    def label(self) -> str | None:
        """The feature that holds class ids, of the record or of its boxes."""
        return self.roles.label or self.roles.box_labels

    @property
    def label_text(self) -> str | None:
        """The feature that repeats `label` as class names."""
        return self.roles.label_text or self.roles.box_texts

    @property
    def has_boxes(self) -> bool:
        return bool(self.roles.boxes)

    @property
    def reserved_names(self) -> set[str]:
        """The feature names that a kept column may not take."""
        names = {name: key for name, key in vars(keys).items() if name.isupper() and isinstance(key, str)}
        return {key for name, key in names.items() if name.startswith("RAW_") == self.roles.raw}

    def label_features(self, labels: Sequence[Label]) -> FeatureValues:
        """Return the ids and names of a record's classes, or of its boxes'."""
        ids: FeatureValue
        names: FeatureValue
        if len(labels) == 1 and labels[0].id is not None:  # Scalars encode to the same bytes, faster.
            ids, names = labels[0].id, labels[0].name
        else:
            ids = np.array([label.id for label in labels], np.int64)
            names = np.array([label.name for label in labels], object)
        return {key: value for key, value in ((self.label, ids), (self.label_text, names)) if key}


_FILE_ROLES = Roles(image=keys.ENCODED, height=keys.HEIGHT, width=keys.WIDTH, filename=keys.FILENAME)
_FILE_FEATURES: dict[str, Kind] = {
    keys.ENCODED: "bytes",
    keys.FORMAT: "bytes",
    keys.FILENAME: "bytes",
    keys.HEIGHT: "int64",
    keys.WIDTH: "int64",
}

_ROWS = (
    RecordSchema(
        "image",
        replace(_FILE_ROLES, channels=keys.CHANNELS, label=keys.CLASS_LABEL, label_text=keys.CLASS_TEXT),
        {**_FILE_FEATURES, keys.CHANNELS: "int64"},
        feature_bytes=250,
    ),
    RecordSchema(
        "raw",
        Roles(
            image=keys.RAW_IMAGE,
            raw=True,
            height=keys.RAW_HEIGHT,
            width=keys.RAW_WIDTH,
            channels=keys.RAW_CHANNELS,
            label=keys.RAW_LABEL,
            filename=keys.FILENAME,  # Only as a kept column.
        ),
        {
            keys.RAW_IMAGE: "bytes",
            **dict.fromkeys((keys.RAW_PIXELS, keys.RAW_HEIGHT, keys.RAW_WIDTH, keys.RAW_CHANNELS), "int64"),
        },
        feature_bytes=110,
    ),
    RecordSchema(
        "detection",
        replace(_FILE_ROLES, boxes=keys.BOX_CORNERS, box_labels=keys.BOX_LABEL, box_texts=keys.BOX_TEXT),
        {
            **_FILE_FEATURES,
            keys.SHA256: "bytes",
            keys.SOURCE_ID: "bytes",
            **dict.fromkeys(keys.BOX_CORNERS, "float32"),
        },
        feature_bytes=600,
        first_label=1,
    ),
    RecordSchema(
        "segmentation",
        replace(_FILE_ROLES, channels=keys.CHANNELS, mask=keys.MASK),
        {**_FILE_FEATURES, keys.CHANNELS: "int64", keys.MASK: "bytes", keys.MASK_FORMAT: "bytes"},
        feature_bytes=4000,
    ),
)
SCHEMAS: Mapping[str, RecordSchema] = {row.name: row for row in _ROWS}
