"""The errors that a user can cause. Each message says where, what was found and what to try."""

import re
from collections.abc import Collection, Iterable
from importlib import import_module
from types import ModuleType


class TfprepError(Exception):
    """A run failed for a reason that its message explains. Anything else but `OSError` is a bug."""


class UsageError(TfprepError, ValueError):
    """The arguments are wrong, whatever the data holds."""


class DataError(TfprepError):
    """A source, dataset or model is missing, damaged, or does not fit what was asked."""


class StorageError(TfprepError, OSError):
    """The storage refused a request, or kept failing it."""


class MissingExtraError(TfprepError):
    """The job needs an optional dependency that is not installed, or does not import."""


def install_hint(extra: str) -> str:
    """Return a sentence on how to install one of the package's extras, with a checkout or without."""
    import shlex

    hint = f"Install the `{extra}` extra: run pip install '.[{extra}]' in tfprep's checkout"
    # The packages are named one by one, since pip would look for the name tfprep in a registry.
    packages = _packages_of_extra(extra)
    return f"{hint}, or anywhere: pip install {shlex.join(packages)}" if packages else f"{hint}."


def _packages_of_extra(extra: str) -> list[str]:
    """Return an extra's requirements. Empty if tfprep is not installed."""
    from importlib.metadata import PackageNotFoundError, requires

    try:
        requirements = requires("tfprep") or []
    except PackageNotFoundError:
        return []
    packages = []
    for requirement in requirements:
        package, marker, _ = requirement.replace("'", '"').partition(f' extra == "{extra}"')
        if marker:
            packages.append(package.removesuffix(";").removesuffix(" and"))
    return packages


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say in one line that `purpose` needs it and how to install it."""
    try:
        return import_module(module)
    except Exception as error:  # With an incompatible NumPy, an import may raise anything.
        is_absent = isinstance(error, ModuleNotFoundError)
        first_line = str(error).strip().partition("\n")[0]
        cause = first_line if is_absent else f"it fails to import, with {type(error).__name__}: {first_line}"
        raise MissingExtraError(f"{purpose} needs {module} ({cause}). {install_hint(extra)}") from error


def require_choice(flag: str, value: object, choices: Collection[object]) -> None:
    """Refuse a value that is not one of the choices."""
    if value not in choices:
        raise UsageError(f"{flag} is {value!r}. Use one of: {', '.join(map(str, choices))}.")


def require_at_least(flag: str, value: float | None, least: float) -> None:
    """Refuse a number below `least`. None means that the option was left out."""
    if value is not None and value < least:
        raise UsageError(f"{flag} is {value}. It must be at least {least}.")


def require_within(flag: str, value: int | None, least: int, most: int) -> None:
    """Refuse a number outside these limits. None means that the option was left out."""
    if value is not None and not least <= value <= most:
        raise UsageError(f"{flag} is {value}. It must be from {least:,} to {most:,}.")


def require_share(flag: str, value: float | None) -> None:
    """Refuse a number that is not from 0 to 1. None means that the option was left out."""
    if value is not None and not 0 <= value <= 1:
        raise UsageError(f"{flag} is {value}. Give a share from 0 to 1, such as 0.5.")


def require_pattern(flag: str, pattern: str, advice: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise UsageError(f"{flag} {pattern!r} is no regular expression: {error}. {advice}") from None


def some_of(items: Iterable[object], most: int = 5) -> str:
    """Format a list for a message: `a, b, c and 7 more`."""
    names = [str(item) for item in items]
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """Format a count for a message: `1 shard`, `1,024 shards`."""
    if number != 1:
        noun = plural or f"{noun}s"
    return f"{number:,} {noun}"
