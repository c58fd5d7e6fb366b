"""The table of formats, and the options for reading a source. The CLI loads this, so it imports little."""

import codecs
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias, cast, get_args

from tfprep.box_formats import BoxFormat, BoxUnits
from tfprep.errors import UsageError, require_at_least, require_choice, require_pattern
from tfprep.storage.location import PathArg

ExtraType: TypeAlias = Literal["bytes", "int64", "float32"]
"""The type in which a kept column is stored."""

Format: TypeAlias = Literal[
    "folder",
    "table",
    "idx",
    "cifar",
    "numpy",
    "coco",
    "voc",
    "yolo",
    "labelme",
    "cvat",
    "masks",
    "parquet",
    "webdataset",
    "tfrecord",
]


class FormatRow(NamedTuple):
    module: str
    """The module in `formats/` that has the format's `recognise` and `read`."""
    clue: str | None
    """A regex that the end of some file name must match. None for formats of plain images."""
    flags: tuple[str, ...] = ()
    """The flags that the format takes."""
    opens_archives: bool = False
    """Whether recognising it unpacks archives. Beside a clear dataset, those are mostly just its download."""
    reads_patterns: bool = False
    """Whether it reads the files of a quoted glob as one source."""

    @property
    def takes_side_tables(self) -> bool:
        """Whether it has no columns of its own, and takes those that flags name from a table beside it."""
        return "--keep-column" in self.flags and "--label-column" not in self.flags


_COLUMNS = ("--image-column", "--label-column")
COLUMN_FLAGS = ("--keep-column", "--target", "--group")
"""The flags that add a column to the samples."""
_BOXES = ("--box-format", "--box-units", "--min-score")
_ROW_FLAGS = (*_COLUMNS, "--label-separator", *COLUMN_FLAGS, *_BOXES)
_SIDE_TABLE = ("--image-column", *COLUMN_FLAGS)
_SHAPES = ("--keep-masks", "--keep-keypoints")
FORMATS: dict[Format, FormatRow] = {
    "folder": FormatRow("folder", None, ("--label-pattern",)),
    "idx": FormatRow("idx", r"(?:ubyte|idx\d?(?:-\w+)?)(?:\.gz)?"),
    "table": FormatRow(
        "table.read",
        r"\.(?:csv|tsv|jsonl|ndjson|xls[xm]?|ods|txt|lst|list)",
        ("--images", *_ROW_FLAGS, "--label-pattern"),
    ),
    "cifar": FormatRow("cifar", r"(?:_batch(?:_\d+)?|train|test)(?:\.bin)?", ("--label-column",)),
    "numpy": FormatRow("numpy_files", r"\.np[yz]", (*_COLUMNS, "--target")),
    "coco": FormatRow("coco", r"\.json", ("--images", *_SHAPES, *_BOXES, *_SIDE_TABLE)),
    "voc": FormatRow(
        "voc", r"\.xml", ("--images", "--keep-masks", "--keep-unannotated", *_BOXES, *_SIDE_TABLE)
    ),
    "yolo": FormatRow("yolo", r"\.(?:ya?ml|txt)", (*_SHAPES, *_BOXES, *_SIDE_TABLE)),
    "labelme": FormatRow(
        "labelme",
        r"\.json",
        ("--images", "--label-column", *_SHAPES, "--keep-unannotated", *_BOXES),
    ),
    "cvat": FormatRow("cvat", r"\.xml", ("--images", "--label-column", *_SHAPES, *_BOXES)),
    "masks": FormatRow("masks", None, ("--masks", *_SIDE_TABLE)),
    "parquet": FormatRow("parquet", r"\.(?:parquet|pq|arrow|feather)", ("--images", *_ROW_FLAGS)),
    "webdataset": FormatRow(
        "webdataset",
        r"\.(?:tar|t[gbx]z2?|tar\.\w+|cls2?|class|label|json|txt)",
        _ROW_FLAGS,
        opens_archives=True,
    ),
    "tfrecord": FormatRow(
        "tfrecord",
        r"(?:\.(?:tfrec|record)|tfrecord|-of-\d{5})[^\0/]*",
        ("--feature", "--box-format"),
        reads_patterns=True,
    ),
}

SHARD_ENDINGS = (".tar", ".parquet", ".arrow")
"""A quoted glob with one of these endings gives one source for each file that it matches."""


@dataclass(frozen=True)
class SourceOptions:
    format: Format | None = None
    """Detected if None."""
    images: "PathArg | None" = None
    """The folder or archive of the images that a table or an annotation file names."""
    image_column: str | None = None
    label_column: str | None = None
    label_separator: str | None = None
    keep_columns: tuple[str, ...] = ()
    column_types: tuple[str, ...] = ()
    """`NAME=TYPE` for the kept columns whose type does not follow from their values."""
    feature: str | None = None
    """The spec of the raw image in other people's records."""
    text_encoding: str | None = None
    """The encoding of tables, annotations and class files that are not Unicode."""
    masks: "PathArg | None" = None
    """The folder or archive of the semantic masks."""
    wants_masks: bool | None = None
    """Whether the requested schema has semantic masks. None if no schema was requested."""
    wants_boxes: bool = False
    """Whether the requested schema has boxes."""
    keep_masks: bool = False
    keep_keypoints: bool = False
    keep_unannotated: bool = False
    box_format: BoxFormat | None = None
    box_units: BoxUnits | None = None
    min_score: float | None = None
    targets: tuple[str, ...] = ()
    label_pattern: str | None = None
    group: str | None = None
    """The column whose value says which samples belong together."""
    keep_leaks: bool = False
    """Whether an image that several splits name is in each of them."""
    ignore: tuple[str, ...] = ()
    """Patterns for the files to pass over."""
    checks_left_out: bool = True
    """Whether to stop where a whole split, or most of the images, would be left out."""

    def __post_init__(self) -> None:
        if self.format is not None:
            require_choice("--format", self.format, get_args(Format))
        require_choice("--box-format", self.box_format or "xyxy", get_args(BoxFormat))
        require_choice("--box-units", self.box_units or "pixels", get_args(BoxUnits))
        require_at_least("--min-score", self.min_score, 0)
        if self.text_encoding is not None:
            _require_text_encoding(self.text_encoding)
        if self.label_pattern:
            _require_label_pattern(self.label_pattern)
        if isinstance(self.keep_columns, str):
            raise UsageError(f"keep_columns is the text {self.keep_columns!r}. Give a list of column names.")
        object.__setattr__(self, "keep_columns", tuple(dict.fromkeys(self.keep_columns)))
        for flag, value in (*self.flags().items(), ("--ignore", self.ignore)):
            texts = value if isinstance(value, tuple) else (value,)
            if "" in texts:
                raise UsageError(f"{flag} is empty. Is a shell or Make variable unset?")
        self.stated_types()

    def stated_types(self) -> dict[str, ExtraType]:
        """Return the type of each column in `column_types`. Raises `UsageError`."""
        types: dict[str, ExtraType] = {}
        for text in self.column_types:
            name, _, kind = str(text).rpartition("=")
            if name not in self.keep_columns or kind not in get_args(ExtraType):
                raise UsageError(
                    f"--column-type is {text!r}. Give NAME=TYPE, with the name of a --keep-column, "
                    "and int64, float32 or bytes."
                )
            types[name] = cast(ExtraType, kind)
        return types

    @property
    def has_schema(self) -> bool:
        return self.wants_masks is not None

    @property
    def states_task(self) -> bool:
        """Whether the options say what to read, so that unread annotations are expected."""
        return self.has_schema or any(
            [self.format, self.label_column, self.label_pattern, self.targets, self.masks]
        )

    @property
    def adds_columns(self) -> bool:
        return bool(self.keep_columns or self.targets or self.group)

    def flags(self) -> dict[str, object]:
        """Return the given flags that only some formats take, with their values."""
        values = {
            "--images": self.images,
            "--image-column": self.image_column,
            "--label-column": self.label_column,
            "--label-separator": self.label_separator,
            "--keep-column": self.keep_columns,
            "--feature": self.feature,
            "--masks": self.masks,
            "--keep-masks": bool(self.keep_masks),
            "--keep-keypoints": bool(self.keep_keypoints),
            "--keep-unannotated": bool(self.keep_unannotated),
            "--box-format": self.box_format,
            "--box-units": self.box_units,
            "--min-score": self.min_score,
            "--target": self.targets,
            "--label-pattern": self.label_pattern,
            "--group": self.group,
        }
        return {flag: value for flag, value in values.items() if _is_given(value)}


def _is_given(value: object) -> bool:
    """Return whether an option has a value. A switch that is off has none, but 0 and "" are values."""
    if isinstance(value, bool | tuple | list):
        return bool(value)
    return value is not None


def _require_label_pattern(pattern: str) -> None:
    advice = "Put brackets around the label, as in '(cat|dog)'."
    if not require_pattern("--label-pattern", pattern, advice).groups:
        raise UsageError(f"--label-pattern {pattern!r} has no group. {advice}")


def _require_text_encoding(name: str) -> None:
    try:
        "a".encode(codecs.lookup(name).name)  # Refuses the codecs that are not for text, such as base64.
    except (LookupError, TypeError, ValueError):
        raise UsageError(
            f"--text-encoding {name!r} is not a text encoding. Try utf-8, cp1252, gbk or shift_jis."
        ) from None
