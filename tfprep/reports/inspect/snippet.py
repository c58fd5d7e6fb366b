"""`tf.data` code that parses and decodes a given dataset."""

import pprint
import re
import textwrap
from collections.abc import Mapping, Sequence

from tfprep.dataset.profile import Profile
from tfprep.dataset.profiling import profile_of
from tfprep.dataset.resolve import Data, ShardFile
from tfprep.errors import DataError
from tfprep.parser.infer import FeatureSummary
from tfprep.records.compression import sniff
from tfprep.records.reader import read_blocks
from tfprep.reports.inspect.image_parser import image_parser
from tfprep.reports.inspect.parse_function import ParseFunction, plain_parser
from tfprep.reports.inspect.totals import ImageSummary, Totals
from tfprep.sources.splits.stored import in_stated_splits
from tfprep.text import printable

_DTYPES = {"bytes": "tf.string", "int64": "tf.int64", "float32": "tf.float32"}
_COMPRESSION_ARGUMENTS = {"none": "", "gzip": ", 'GZIP'", "zlib": ", 'ZLIB'"}
_FIRST_SHARD = re.compile(r"(.*-)00000(-of-\d{5,}[^/\\]*)", re.DOTALL)
_MOST_CLASSES = 100

_PROGRAM = """\
# This gives the records as they are stored. To resize, augment and normalize them as an export does, use
# tfprep.batches(DATA, size=224, augment="crop,flip", normalize="unit").to_tf_dataset(), or .to_keras().
import tensorflow as tf

{constants}


def parse(record):
{parse}


def load(split={split!r}, batch_size=32, shuffle=True):
    files = tf.data.Dataset.from_tensor_slices(FILES[split])
    if shuffle:
        files = files.shuffle(len(FILES[split]))
    records = tf.data.TFRecordDataset(files{compression}, num_parallel_reads=4 if shuffle else None)
    if shuffle:
        records = records.shuffle({buffer})
    examples = records.map(parse, num_parallel_calls=tf.data.AUTOTUNE)
    return examples.{batch}(batch_size).prefetch(tf.data.AUTOTUNE)


dataset = load()

if __name__ == "__main__":
    print(dataset.element_spec)"""


def tf_data_snippet(data: Data, split: str | None = None) -> str:
    """Return a program that defines `load(split, batch_size, shuffle)`, and `dataset` for the default split.

    An image with a label, a mask or a target comes as a pair. Images with boxes or with several things to
    predict come as a dict, and so do records without an image.
    """
    if in_stated_splits(data).splits.keys() != data.splits.keys():
        raise DataError(
            f"{data.name}: some records in its files are held out, and this code would read them all. "
            "Divide them with `tfprep convert` first, or use tfprep.batches(DATA).to_tf_dataset()."
        )
    if split is None and "train" not in data.splits:
        split = next(iter(data.splits), None)
    profile = profile_of(data, split)
    profile.require_one_layout()
    parser = _parser(profile)
    compression = _compression(profile)
    splits = {}
    for name, shards in data.splits.items():
        if name == profile.split or _parses_alike(profile_of(data, name), parser, compression):
            splits[name] = shards
    constants = [*_assumptions(profile), *_files(splits), *_classes(data), *_feature_tables(parser.features)]
    return _PROGRAM.format(
        constants="\n".join(constants),
        parse=textwrap.indent("\n".join(parser.body), "    "),
        split=profile.split,
        compression=_COMPRESSION_ARGUMENTS[compression],
        buffer=_shuffle_buffer(profile.record_bytes),
        batch=parser.batch_method,
    )


def _parser(profile: Profile) -> ParseFunction:
    """Raises `DataError` if the split has nothing to parse."""
    totals = Totals(profile.data)
    totals.skim(profile)  # The profile's own few records may all have one length or size.
    features = totals.survey.schema().features
    if not features:
        for shard in profile.shards:  # If the files cannot be read, that is the better message.
            next(read_blocks(shard.location), None)
        raise DataError(
            f"{profile.data.name}: split {profile.split} has no Examples with features. Try `tfprep inspect`."
        )
    if profile.has_image:
        return image_parser(profile, features, totals.images() or ImageSummary({}, {}))
    return plain_parser(profile, features)


def _shuffle_buffer(record_bytes: int) -> int:
    """Return how many records to shuffle. Large records get a small buffer, to save memory."""
    if record_bytes < 30_000:
        return 10_000
    return 1000 if record_bytes < 1_000_000 else 100


def _assumptions(profile: Profile) -> list[str]:
    return [f"# {line}" for warning in profile.warnings for line in textwrap.wrap(printable(warning), 100)]


def _compression(profile: Profile) -> str:
    """Return the compression of a split's files. Raises `DataError` if they differ in it."""
    kinds = set()
    for shard in profile.shards:
        if shard.manifest:
            kinds.add(shard.manifest.compression)
        else:
            with shard.location.open() as stream:
                kinds.add(sniff(stream))
    if len(kinds) > 1:
        raise DataError(
            f"{profile.data.name}: the files differ in compression ({', '.join(sorted(kinds))}), and one "
            "TFRecordDataset reads one kind. Rewrite them with `tfprep convert --format tfrecord`."
        )
    return kinds.pop()


def _parses_alike(profile: Profile, parser: ParseFunction, compression: str) -> bool:
    """Return whether the same code reads another split. An unlabelled test split may lack a feature."""
    present = profile.schema.features.keys()
    needed = {feature.name for feature in parser.features if not feature.spec.is_variable}
    return bool(present) and needed <= present and _compression(profile) == compression


def _files(splits: Mapping[str, Sequence[ShardFile]]) -> list[str]:
    lines = ["FILES = {"]
    for name, shards in splits.items():
        paths = [str(shard.location) for shard in shards]
        template = _shard_template(paths)
        if template:
            lines.append(f"    {name!r}: [{template!r} % n for n in range({len(paths)})],")
        elif len(paths) == 1:
            lines.append(f"    {name!r}: {paths!r},")
        else:
            lines += [f"    {name!r}: [", *(f"        {path!r}," for path in paths), "    ],"]
    return [*lines, "}"]


def _shard_template(paths: Sequence[str]) -> str | None:
    """Return a `%` template that gives each path from its position, if there are several and one does."""
    first = _FIRST_SHARD.fullmatch(paths[0])
    if len(paths) < 2 or not first:
        return None
    start, end = (part.replace("%", "%%") for part in first.groups())
    template = f"{start}%05d{end}"
    return template if all(path == template % number for number, path in enumerate(paths)) else None


def _classes(data: Data) -> list[str]:
    if not 0 < len(data.classes.names) <= _MOST_CLASSES:
        return []
    names = pprint.pformat(list(data.classes.names), width=90, compact=True).replace("\n", "\n" + " " * 10)
    remark = f"  # The first has label {data.classes.first}." if data.classes.first else ""
    return [f"CLASSES = {names}{remark}"]


def _feature_tables(features: Sequence[FeatureSummary]) -> list[str]:
    lines = ["FEATURES = {", *(_declaration(feature) for feature in features if not feature.steps), "}"]
    lists = [_declaration(feature) for feature in features if feature.steps]
    if lists:
        lines += ["FEATURE_LISTS = {", *lists, "}"]
    return lines


def _declaration(feature: FeatureSummary) -> str:
    dtype = _DTYPES[feature.kind]
    shape = list(feature.spec.shape)
    if feature.spec.is_variable:
        declared = f"VarLenFeature({dtype})"
    elif feature.steps:
        declared = f"FixedLenSequenceFeature({shape}, {dtype}, allow_missing=True)"
    else:
        declared = f"FixedLenFeature({shape}, {dtype})"
    return f"    {feature.name!r}: tf.io.{declared},"
