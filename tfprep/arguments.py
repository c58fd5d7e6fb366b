"""Checks the arguments of the public functions against their annotations."""

import ast
import functools
import inspect
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from types import NoneType, UnionType
from typing import Any, Literal, ParamSpec, TypeVar, Union, get_args, get_origin

from tfprep.errors import UsageError

_P = ParamSpec("_P")
_T = TypeVar("_T")

_LARGEST_INTEGER = 2**64 - 1
_TYPE_NAMES = {bool: "True or False", int: "a whole number", float: "a number", str: "text"}


def checked_arguments(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Make a function accept NumPy scalars, and raise `UsageError` for an argument of the wrong type.

    Only the outer type is checked. The function itself must check values, and the items of a list.
    """
    signature = inspect.signature(function)
    namespace = {"os": os, **vars(sys.modules[function.__module__])}

    @functools.wraps(function)
    def checked(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        bound = signature.bind(*args, **kwargs)
        for name, value in bound.arguments.items():
            types = _allowed_types(signature.parameters[name].annotation, namespace)
            bound.arguments[name] = _coerced(name, _without_numpy(value), types)
        return function(*bound.args, **bound.kwargs)

    return checked


def _without_numpy(value: Any) -> Any:
    is_numpy = type(value).__module__ == "numpy" and hasattr(value, "tolist")
    return value.tolist() if is_numpy else value


def _allowed_types(annotation: Any, namespace: dict[str, Any]) -> list[Any]:
    """Return the classes that an annotation allows. `object` stands for one that is not imported."""
    if isinstance(annotation, str):  # Parsed first, since its members may be quoted aliases too.
        annotation = ast.parse(annotation, mode="eval").body
    if isinstance(annotation, ast.BinOp):
        return [*_allowed_types(annotation.left, namespace), *_allowed_types(annotation.right, namespace)]
    if isinstance(annotation, ast.expr):
        outer = annotation.value if isinstance(annotation, ast.Subscript) else annotation
        try:
            return _allowed_types(eval(ast.unparse(outer), namespace), namespace)
        except NameError:
            return [object]
    if annotation is None:
        return [NoneType]
    if annotation is inspect.Parameter.empty:
        return [object]
    origin = get_origin(annotation)
    if origin in (Union, UnionType):
        return [kind for member in get_args(annotation) for kind in _allowed_types(member, namespace)]
    if origin is Literal:
        return [*dict.fromkeys(map(type, get_args(annotation)))]
    kind = origin or annotation
    return [kind if isinstance(kind, type) and kind is not Any else object]


def _coerced(name: str, value: Any, types: list[Any]) -> Any:
    """Return the value as one of `types`, converted if that loses nothing. Raises `UsageError`."""
    if isinstance(value, int) and abs(value) > _LARGEST_INTEGER:
        raise UsageError(f"{name} has over 19 digits. Give a smaller number.")
    if value is None and NoneType in types:
        return None
    is_truth_value = value is None or (isinstance(value, int) and value in (0, 1))
    if bool in types and is_truth_value:
        return bool(value)
    if isinstance(value, float) and value.is_integer() and int in types and float not in types:
        return _coerced(name, int(value), types)
    if any(_is_a(value, kind) for kind in types):
        return value
    wanted = dict.fromkeys(_type_name(kind) for kind in types if kind is not NoneType)
    raise UsageError(f"{name} is {repr(value)[:80]}. Give {' or '.join(wanted)}.")


def _is_a(value: Any, kind: Any) -> bool:
    if kind is float:
        return isinstance(value, int | float)
    if kind is not str and issubclass(kind, Iterable) and not issubclass(kind, Mapping):
        return isinstance(value, Iterable) and not isinstance(value, bytes)
    return isinstance(value, kind)


def _type_name(kind: Any) -> str:
    if kind in _TYPE_NAMES:
        return _TYPE_NAMES[kind]
    for base, name in (os.PathLike, "a path"), (Mapping, "a mapping"), (Iterable, "a list"):
        if issubclass(kind, base):
            return name
    return "a function" if kind is Callable else f"a {kind.__name__}"
