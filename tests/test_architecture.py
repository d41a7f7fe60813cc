"""Constraints on the import graph and on each package's contents."""

import ast
import graphlib
import itertools
import re

import keras
import pytest

import tf_discgan as dg
from tests.helpers import ROOT, run_python

# A package may import from its own level and from lower-indexed levels.
LEVELS = [
    ["backend", "utils"],
    ["backbones", "layers", "moments"],
    ["networks", "losses", "data"],
    ["training"],
    ["models"],
    ["saving", "metrics"],
    ["evaluation"],
    ["callbacks", "transfer", "ensemble"],
]
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(
        ".__init__"
    ): path.read_text(encoding="utf-8")
    for package in ("tf_discgan", "zoo")
    for path in (ROOT / package).rglob("*.py")
}


def list_imports(source):
    """Returns the dotted names imported in `source`, including in functions and `TYPE_CHECKING`."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "Imports must be absolute."
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return names


def build_import_graph(sources):
    """Maps each module to the modules in `sources` that it imports."""
    return {
        module: {x if x in sources else x.rpartition(".")[0] for x in list_imports(source)}
        & sources.keys()
        for module, source in sources.items()
    }


def check_acyclic(graph):
    graphlib.TopologicalSorter(graph).prepare()


def test_module_import_graph_is_acyclic():
    assert len(SOURCES) > 100
    check_acyclic(build_import_graph(SOURCES))


def test_cycle_check_detects_deferred_and_indirect_imports():
    sources = {"a": "import b", "b": "from c import name", "c": "def load():\n    import a"}
    with pytest.raises(graphlib.CycleError):
        check_acyclic(build_import_graph(sources))


def test_packages_import_in_one_direction_without_cycles():
    levels = {name: index for index, names in enumerate(LEVELS) for name in names}
    package_graph = {}
    for module, dependencies in build_import_graph(SOURCES).items():
        for dependency in dependencies if "." in module else ():
            source, target = (".".join(name.split(".")[:2]) for name in (module, dependency))
            if source != target:
                package_graph.setdefault(source, set()).add(target)
            if module.startswith("tf_discgan."):
                source_level, target_level = (levels[x.split(".")[1]] for x in (source, target))
                assert dependency.startswith("tf_discgan."), (module, dependency)
                assert target_level <= source_level, f"{module} imports {dependency}"
    check_acyclic(package_graph)
    for name in itertools.chain.from_iterable(map(list_imports, SOURCES.values())):
        assert name.split(".")[0] not in ("benchmarks", "tests", "tools")


def test_zoo_defines_no_serializable_class():
    for module, source in SOURCES.items():
        if module.startswith("zoo"):
            assert not re.search(r"serializable|get_custom_objects", source), module
    registered_classes = {
        name: cls
        for name, cls in keras.saving.get_custom_objects().items()
        if "tf_discgan>" in name
    }
    assert len(registered_classes) >= 28
    assert all(cls.__module__.startswith("tf_discgan.") for cls in registered_classes.values())


def test_only_keras_compat_uses_private_apis():
    project_names = set(
        re.findall(r"(?:def |self\.|^ *)(_[a-z]\w*)", "\n".join(SOURCES.values()), re.M)
    )
    for module, source in SOURCES.items():
        if module != "tf_discgan.backend.keras_compat":
            nodes = ast.walk(ast.parse(source))
            attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
            private_names = {name for name in attributes if re.match(r"_[a-z]", name)}
            assert private_names - project_names <= {"_replace", "_asdict"}, (
                module
            )  # Public NamedTuple API.
            assert not private_names & set(dir(keras.Sequential)), module
            assert not re.search(r"keras\.src|tensorflow\.python", source), module


def test_only_the_backend_package_queries_the_keras_backend():
    for module, source in SOURCES.items():
        assert module.startswith("tf_discgan.backend") or "config.backend()" not in source, module


def test_zoo_uses_public_names_where_they_exist():
    public_names = {name for name, value in vars(dg).items() if callable(value)}
    for module, source in SOURCES.items():
        for name in list_imports(source) if module.startswith("zoo") else ():
            parts = name.split(".")
            is_internal = parts[0] == "tf_discgan" and len(parts) > 2 and name not in SOURCES
            assert not (is_internal and parts[-1] in public_names), f"{module} imports {name}"


def test_presets_command_does_not_import_keras():
    program = "import sys, zoo.cli; zoo.cli.discgan('presets');print('keras' in sys.modules)"
    stdout = run_python("-c", program)
    assert "dgan_cifar10" in stdout
    assert stdout.endswith("False\n")


def test_the_library_does_not_use_the_garbage_collector():
    for module, source in SOURCES.items():
        assert module.startswith("zoo.cli") or "gc" not in list_imports(source), module
