"""A name with a leading underscore is private to its top-level package: see "Package boundaries" in CONTRIBUTING.md."""

import ast
from collections import defaultdict
from pathlib import Path

import lionet

SOURCE = Path(lionet.__file__).parent
TREES = {path.relative_to(SOURCE): ast.parse(path.read_bytes()) for path in sorted(SOURCE.rglob("*.py"))}
# PyTorch's own, which Lionet's packages happen to have too
PYTORCH_ATTRIBUTES = ("_BatchNorm", "_buffers", "_parameters", "_version")


def package_of(path):
    return path.parts[0].removesuffix(".py")


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def imported_names(node):
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        return [f"{node.module}.{alias.name}" for alias in node.names]
    return []


def attributes_defined_in(tree):
    """The top-level names of a module, and the methods, class variables and attributes of `self` of its classes."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef):
            for member in node.body:
                if isinstance(member, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                    yield member.name
                elif isinstance(member, ast.AnnAssign | ast.Assign):
                    targets = member.targets if isinstance(member, ast.Assign) else [member.target]
                    yield from (target.id for target in targets if isinstance(target, ast.Name))
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self":
            yield node.attr


def test_no_package_imports_the_private_modules_or_names_of_another():
    found = []
    for path, tree in TREES.items():
        for node in ast.walk(tree):
            for name in imported_names(node):
                root, package, *rest = [*name.split("."), ""]
                if root == "lionet" and package != package_of(path) and any(map(is_private, rest)):
                    found.append(f"{path}:{node.lineno}: {name}")
    assert found == []


def test_no_package_uses_the_private_attributes_of_another():
    owners = defaultdict(set)
    for path, tree in TREES.items():
        for name in attributes_defined_in(tree):
            owners[name].add(package_of(path))
    found = [
        f"{path}:{node.lineno}: {ast.unparse(node)}"
        for path, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and is_private(node.attr)
        if owners[node.attr] and package_of(path) not in owners[node.attr]
        if not (package_of(path) == "_torch" and node.attr in PYTORCH_ATTRIBUTES)
    ]
    assert found == []
