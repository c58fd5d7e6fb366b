"""Turns export's arguments into the values that its options hold: names, specs and classes."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from tfprep.errors import UsageError, some_of
from tfprep.parser.spec import FeatureSpec, SpecsArg, parse_specs
from tfprep.sources.class_names import read_class_names
from tfprep.storage.locate import locate
from tfprep.storage.location import PathArg


def as_names(given: str | Iterable[str] | None) -> list[str]:
    if isinstance(given, str):
        return [given]
    return list(given or ())


def specs_with_defaults(
    features: SpecsArg | None, defaults: Mapping[str, object] | None
) -> tuple[FeatureSpec, ...]:
    specs = {spec.name: spec for spec in parse_specs(features or ())}
    for name, value in (defaults or {}).items():
        if name not in specs:
            raise UsageError(
                f"--feature-default names {name!r}, and --feature names {some_of(specs) or 'nothing'}."
            )
        default = parse_value(value, feature_dtype(specs[name]))
        specs[name] = replace(specs[name], default=default)
    return tuple(specs.values())


def class_names(classes: "PathArg | Sequence[str] | None", encoding: str | None) -> tuple[str, ...] | None:
    """Return the names given, or those in a file, one a line. They may repeat, as two of ImageNet's do."""
    if classes is None:
        return None
    if not isinstance(classes, str | os.PathLike):
        names = tuple(map(str, classes))
        if not names:
            raise UsageError("The list of classes is empty. Give one name for each class, or None.")
        return names
    return read_class_names(locate(classes), may_repeat=True, encoding=encoding)


def feature_dtype(spec: FeatureSpec) -> str:
    return "string" if spec.type in ("bytes", "image") else spec.type


def parse_value(value: object, dtype: str) -> object:
    """Parse a value from the command line as JSON. It stays text if `dtype` is string, or it is not JSON."""
    if not isinstance(value, str) or dtype == "string":
        return value
    try:
        return json.loads(value.lower())
    except (ValueError, RecursionError):
        return value
