"""Rules for the source that ruff and import-linter cannot state."""

import ast
import functools
import graphlib
from collections import defaultdict
from pathlib import Path

import grimp

from tune.core.garbage import rarely_collecting

ROOT = Path(__file__).parents[2]
DEFINITIONS = ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef


@functools.cache
def parsed(*folders):
    files = {path.resolve() for folder in folders for path in (ROOT / folder).rglob("*.py")}
    with rarely_collecting():
        return {path.relative_to(ROOT.resolve()): ast.parse(path.read_text()) for path in sorted(files)}


def source():
    return parsed("tune", "schedulers", "search")


def nodes(trees, kind):
    """Each node of a kind, with its place as `file:line`."""
    for path, tree in trees.items():
        yield from ((f"{path}:{node.lineno}", node) for node in ast.walk(tree) if isinstance(node, kind))


def public_definitions(parent):
    """An overload or a setter shares the docstring of its namesake."""
    for node in parent.body:
        if isinstance(node, DEFINITIONS) and not node.name.startswith("_"):
            decorators = map(ast.unparse, node.decorator_list)
            if not any(decorator.endswith(("overload", ".setter")) for decorator in decorators):
                yield node


def test_every_public_name_has_a_docstring_or_inherits_one():
    """The source is read, not imported, since the integrations need libraries that are not installed."""
    classes = defaultdict(list)
    for _, node in nodes(source(), ast.ClassDef):
        classes[node.name].append(node)

    def documents(cls, name):
        if any(node.name == name and ast.get_docstring(node) for node in public_definitions(cls)):
            return True
        bases = (ast.unparse(base).partition("[")[0].rpartition(".")[2] for base in cls.bases)
        return any(documents(each, name) for base in bases for each in classes[base] if each is not cls)

    missing = [str(path) for path, tree in source().items() if not ast.get_docstring(tree)]
    for path, tree in source().items():
        for node in public_definitions(tree):
            if not ast.get_docstring(node):
                missing.append(f"{path}:{node.lineno} {node.name}")
            methods = public_definitions(node) if isinstance(node, ast.ClassDef) else ()
            missing += [
                f"{path}:{each.lineno} {each.name}" for each in methods if not documents(node, each.name)
            ]
    assert not missing, "These need a docstring:\n" + "\n".join(missing)


def test_an_assignment_states_one_fact():
    found = [
        place
        for place, node in nodes(source(), ast.Assign)
        if isinstance(node.targets[0], ast.Tuple) and isinstance(node.value, ast.Tuple)
    ]
    assert not found, "Write `a, b = x, y` as two statements:\n" + "\n".join(found)


def test_no_module_imports_itself_by_way_of_others():
    """Imports in functions and for type checkers count, and so do those of a module's own package."""
    graph = grimp.build_graph("tune", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    graphlib.TopologicalSorter(imports).prepare()  # Its error lists a circle.


def test_tests_skip_only_through_require():
    """Any other skip would pass unnoticed in CI."""
    found = [
        place
        for place, node in nodes(parsed("tests"), ast.Attribute)
        if node.attr in ("skip", "skipif", "importorskip") and not place.startswith("tests/conftest.py")
    ]
    assert not found, "Use the `require` fixture:\n" + "\n".join(found)
