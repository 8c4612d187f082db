"""The README and the docs stay true: their examples run, and their links lead somewhere."""

import doctest
import re
from pathlib import Path

import pytest

import numba_tfops

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# What a page's examples import beyond NumPy.
LIBRARIES = re.compile(r">>> (?:import|from) (torch|dask|jax|tensorflow|pandas|ml_dtypes)")


def examples(page):
    blocks = re.findall(r"^```pycon\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return "\n".join(blocks)


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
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
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            assert anchor in slugs


def test_the_reference_lists_every_public_name():
    reference = (ROOT / "docs" / "api.md").read_text()
    public = {name for name in dir(numba_tfops) if not name.startswith("_")} - {"torch"}
    assert public == set(numba_tfops.__all__)
    assert [name for name in public if f"`{name}`" not in reference] == []
