"""The package's floors: imports go down only, and never in a circle."""

import ast
import re
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import numba_tfops
from numba_tfops._codegen.store import KERNEL_SOURCES, PLAN_SUFFIX

PACKAGE = Path(numba_tfops.__file__).parent
FLOORS = [
    {"_core"},
    {"_codegen", "_reductions"},
    {"_backends"},
    {"_gradients"},
    {"_ops"},
    {"_tensor_array", "_autograd"},
    {"_warmup", "_api"},
    {"_at", "_overloads", "gradients", "_torch", "_xarray", "_pyg"},
    {""},
    {"__main__", "torch", "xarray", "pyg"},
]
# The only imports between back ends. What they share may use any of them.
ON_THE_HOST = {("dask", "cpu"), ("torch", "cpu")}
BACK_ENDS = {"cpu", "cuda", "dask", "torch"}


def _name(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    )


MODULES = {_name(path): path for path in PACKAGE.rglob("*.py")}


def _imported(path):
    """Wherever the statement is: in a function, or for type checking alone."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), _name(path.parent))
            for alias in node.names:
                yield f"{base}.{alias.name}" if f"{base}.{alias.name}" in MODULES else base


IMPORTS = {name: set(_imported(path)) & MODULES.keys() for name, path in MODULES.items()}
EDGES = [(source, target) for source, targets in IMPORTS.items() for target in targets]


def _part(module, level):
    return "".join(module.split(".")[level : level + 1])


def test_imports_go_down():
    floor = {name: number for number, names in enumerate(FLOORS) for name in names}
    tops = [(_part(source, 1), _part(target, 1), source) for source, target in EDGES]
    assert len(tops) > len(MODULES)
    assert [edge for edge in tops if edge[0] != edge[1] and floor[edge[0]] <= floor[edge[1]]] == []


def test_back_ends_keep_apart():
    pairs = {(_part(source, 2), _part(target, 2)) for source, target in EDGES}
    crossing = {pair for pair in pairs if len(set(pair) & BACK_ENDS) == 2}
    assert crossing == ON_THE_HOST


def test_no_import_is_circular():
    assert set(TopologicalSorter(IMPORTS).static_order()) == MODULES.keys()


def test_the_core_needs_only_numpy():
    core = [path for name, path in MODULES.items() if _part(name, 1) == "_core"]
    libraries = {name.partition(".")[0] for path in core for name in _imported(path)}
    assert "numpy" in libraries
    assert not libraries & {"numba", "llvmlite"}


def test_the_disk_cache_watches_just_what_kernels_are_made_from():
    def path_of(module):
        return MODULES[module].relative_to(PACKAGE).as_posix()

    def has_kernels(module):
        return bool(re.search(r"^@\w*kernel\b", MODULES[module].read_text("utf-8"), re.MULTILINE))

    reached = {name for name in MODULES if has_kernels(name) or ".cuda.kernels" in name}
    reached |= {"numba_tfops._backends.cuda.runtime.compiler", "numba_tfops._reductions"}
    while unseen := set().union(*map(IMPORTS.get, reached)) - reached:
        reached |= unseen
    watched = {name for name in MODULES if path_of(name).startswith(KERNEL_SOURCES)}
    watched -= {name for name in watched if path_of(name).endswith(PLAN_SUFFIX)}
    assert {name for name in reached ^ watched if MODULES[name].name != "__init__.py"} == set()
