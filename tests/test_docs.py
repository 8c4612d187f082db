"""The README and the docs stay true: their examples run, and their links lead somewhere."""

import doctest
import re
from pathlib import Path

import numpy as np
import pytest

import numba_tfops
from tests.support import processes

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
# What a page's examples import beyond NumPy.
LIBRARIES = re.compile(
    r">>> (?:import|from) (torch|dask|jax|tensorflow|pandas|xarray|torch_geometric|ml_dtypes)"
)


def examples(page):
    blocks = re.findall(r"^```pycon\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    return "\n".join(blocks)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.name == "njit.md"))
        for page in filter(examples, PAGES)
    ],
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for library in LIBRARIES.findall(examples(page)):
        pytest.importorskip(library)
    test = doctest.DocTestParser().get_doctest(examples(page), {}, page.name, str(page), 0)
    results = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test)
    assert results.attempted
    assert not results.failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            assert anchor in slugs


def test_the_reference_lists_every_public_name():
    reference = (ROOT / "docs" / "api.md").read_text("utf-8")
    public = {name for name in dir(numba_tfops) if not name.startswith("_")} - {
        "torch",
        "xarray",
        "pyg",
    }
    assert public == set(numba_tfops.__all__)
    assert [name for name in public if f"`{name}`" not in reference] == []


def test_the_porting_pages_caveats_hold():
    rng = np.random.default_rng(0)
    u, k, o = rng.integers(0, 9, 7), rng.integers(0, 3, (2, 5, 4)), np.array([1, 3, 7])
    assert np.array_equal(numba_tfops.segment_reduce(u, offsets=o), np.add.reduceat(u, o[:-1]))
    assert numba_tfops.scatter_nd_add(np.zeros(3), (k[0],), 1).tolist() == [*np.bincount(k[0].flat)]
    assert numba_tfops.copy(np.array([1e300]), dtype="float32").tolist() == [np.inf]


def test_the_pages_are_read_where_the_default_encoding_is_ascii(tmp_path):
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": 0, "PYTHONCOERCECLOCALE": 0}
    program = "from tests import test_docs; test_docs.test_the_reference_lists_every_public_name()"
    processes.finish(processes.start(tmp_path, "-c", program, **ascii_only))
