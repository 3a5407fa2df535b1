"""The dependencies in pyproject.toml match the imports."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
FIRST_PARTY = {"playhead", "tests", "benchmarks"}


def normalize_requirement(requirement):
    return re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", requirement)[0]).lower()


def find_imported_distributions(directories):
    modules = set()
    for path in (path for directory in directories for path in (ROOT / directory).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                modules.update(alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module.partition(".")[0])
    distributions = packages_distributions()
    third_party = modules - sys.stdlib_module_names - FIRST_PARTY
    return {normalize_requirement(distributions.get(module, [module])[0]) for module in third_party}


def test_dependencies_equal_source_imports():
    packages = [
        path.parent.name for path in ROOT.glob("*/__init__.py") if path.parent.name not in FIRST_PARTY
    ]
    declared = set(map(normalize_requirement, PYPROJECT["project"]["dependencies"]))
    assert find_imported_distributions(packages) == declared


def test_imports_of_tests_and_benchmarks_are_declared():
    project = PYPROJECT["project"]
    declared = set(
        map(normalize_requirement, project["dependencies"] + project["optional-dependencies"]["dev"])
    )
    assert find_imported_distributions(["tests", "benchmarks"]) - declared == set()
