"""A type checker cannot see the fields in a warning's words, so the calls are read here."""

import ast
import pkgutil
from importlib import import_module
from pathlib import Path
from string import Formatter

import tfprep
from tfprep import diagnostics

for module in pkgutil.iter_modules(diagnostics.__path__):
    import_module(f"tfprep.diagnostics.{module.name}")

KINDS = diagnostics.Code, diagnostics.Remark
CATALOGUES = [it for kind in KINDS for it in kind.__subclasses__() if it.__module__.startswith("tfprep.")]
CODES = {f"{it.__name__}.{name}": code for it in CATALOGUES for name, code in it.__members__.items()}
NODES = [
    node
    for path in Path(tfprep.__file__).parent.rglob("*.py")
    for node in ast.walk(ast.parse(path.read_bytes()))
]


def test_every_code_has_a_name_of_its_own():
    assert len({code.name for code in CODES.values()}) == len(CODES)


def test_every_code_is_used():
    named = {ast.unparse(node) for node in NODES if isinstance(node, ast.Attribute)}
    assert CODES.keys() - named == set()


def test_each_call_gives_the_fields_of_its_code():
    for node in NODES:
        is_warning = isinstance(node, ast.Call) and ast.unparse(node.func) == "warn" and node.args
        if is_warning and ast.unparse(node.args[0]) in CODES:
            words = CODES[ast.unparse(node.args[0])].value
            fields = {field for _, field, _, _ in Formatter().parse(words) if field}
            assert {keyword.arg for keyword in node.keywords} == fields, ast.unparse(node)
