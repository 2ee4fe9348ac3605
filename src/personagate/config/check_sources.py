"""Fingerprints the source code of `python:` checks, without importing it."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
lazy import ast

from personagate.common.text import compute_fingerprint
from personagate.config.check import Check
from personagate.config.scenario import Scenario


def list_function_references(check: Check) -> list[str]:
    """Return the `FILE:FUNCTION` reference of each `python:` test in `check`."""
    return [test.python for test in check.iter_tests() if test.python]


def fingerprint_check_sources(scenario: Scenario, root: Path) -> dict[str, str]:
    """Return a fingerprint for each function that the checks of `scenario` call, by reference.

    It covers the function, the module-level statements that it depends on, and the modules that those import from the
    project directory `root`. Comments, docstrings, formatting and unrelated functions do not change it.
    """
    references = [reference for check in scenario.all_checks for reference in list_function_references(check)]
    return {reference: _fingerprint_function(reference, root) for reference in references}


def _fingerprint_function(reference: str, root: Path) -> str:
    filename, _, name = reference.rpartition(":")
    sources, pending, visited = [], [(root / filename, name)], set()
    while pending:
        path, name = pending.pop()
        if (path, name) not in visited and path.is_file():
            visited.add((path, name))
            source, imports = _extract_dependencies(path.read_bytes(), name)
            sources.append(source)
            for module, imported_name in imports:
                for base in (path.parent.joinpath(*module.split(".")), root.joinpath(*module.split("."))):
                    pending += [(Path(f"{base}.py"), imported_name), (base / "__init__.py", imported_name)]
    return compute_fingerprint(sources)


@lru_cache(maxsize=256)
def _extract_dependencies(content: bytes, name: str) -> tuple[list[str], list[tuple[str, str]]]:
    """Return the statements of a module that `name` depends on, and the (module, name) pairs that they import.

    The name "*" selects every statement.
    """
    try:
        remaining = ast.parse(content).body
    except SyntaxError, ValueError:  # Loading the check reports this.
        return [content.hex()], []
    statements: list[ast.stmt] = []
    names = {name, "*"}
    while found := [item for item in remaining if name == "*" or names & _list_affected_names(item)]:
        statements += found
        remaining = [item for item in remaining if item not in found]
        names |= {node.id for item in found for node in ast.walk(item) if isinstance(node, ast.Name)}
    nodes = [node for statement in statements for node in ast.walk(statement)]
    for node in nodes:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) and ast.get_docstring(node):
            node.body = node.body[1:] or [ast.Pass()]
    for statement in statements:
        if isinstance(statement, ast.Import | ast.ImportFrom) and name != "*":
            statement.names = [alias for alias in statement.names if _get_bound_name(alias) in names]
    return [ast.unparse(statement) for statement in statements], [
        pair for node in nodes for pair in _iter_imports(node)
    ]


def _list_affected_names(statement: ast.stmt) -> set[str]:
    """Any other statement than a definition or an import may mutate each name that it mentions."""
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return {statement.name}
    names = set()
    for node in ast.walk(statement):
        match node:
            case ast.Name(id=name) | ast.FunctionDef(name=name) if not _is_read_by_assignment(statement, node):
                names.add(name)
            case ast.alias():
                names.add(_get_bound_name(node))
    return names


def _is_read_by_assignment(statement: ast.stmt, node: ast.AST) -> bool:
    value = statement.value if isinstance(statement, ast.Assign | ast.AnnAssign) else None
    return value is not None and node in ast.walk(value)


def _get_bound_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _iter_imports(node: ast.AST) -> Iterator[tuple[str, str]]:
    if isinstance(node, ast.Import):
        yield from ((alias.name, "*") for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        for alias in node.names:
            yield from ((node.module or "", alias.name), (f"{node.module or ''}.{alias.name}", "*"))
