"""The manual and the docstrings: samples run, links resolve, and parameters are described."""

import doctest
import importlib
import inspect
import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastgd

ROOT = Path(__file__).parent.parent
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)

# Everything in these modules' `__all__` is checked, and these methods of the models.
MODULES = [fastgd, fastgd.losses, fastgd.plot, fastgd.reference, fastgd.schedules, fastgd.updates]
METHODS = ["fit", "partial_fit", "predict", "score", "decision_function"]
METHODS += ["predict_proba", "predict_log_proba"]


def read(page):
    return (ROOT / page).read_text("utf-8")


def samples(page):
    """The page's Python blocks, compiled so that a traceback names their lines in it."""
    text = read(page)
    for block in FENCE.finditer(text):
        assert block[2] not in ("py", "pycon", "python3"), "only `python` blocks are run"
        if block[2] == "python":
            code = re.sub(f"^{block[1]}", "", block[3], flags=re.MULTILINE)
            yield compile("\n" * text.count("\n", 0, block.start(3)) + code, ROOT / page, "exec")


def check_functions(names):
    assert_allclose(names["slopes"], [-2, 200])
    assert_allclose(names["slope"], 158.8)
    for name in ("result", "textbook", "searched", "best", "compiled"):
        assert names[name].success
        assert_allclose(names[name].x, 1, atol=1e-3)


def check_plots(names):
    assert len(names["ax"].lines) == len(names["sweep"].trials) == 6
    assert names["sweep"].best.model.score(names["X"], names["y"]) > 0.9


def check_models(names):
    assert_allclose(names["expected_claims"].sum(), names["claims"].sum(), rtol=1e-6)


# What a page says of its variables. Other pages assert it in the samples themselves.
CLAIMS = {
    "docs/functions.md": check_functions,
    "docs/models.md": check_models,
    "docs/plots.md": check_plots,
}


@pytest.mark.parametrize("page", [page for page in PAGES if "```py" in read(page)])
def test_samples(page, tmp_path, monkeypatch, capsys):
    """A fit that misses its optimum warns, and that is an error here."""
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    names, blocks = {"__name__": "__main__"}, list(samples(page))
    assert len(blocks) == read(page).count("```python")
    for sample in blocks:
        exec(sample, names)
        model, X, y = (names.get(name) for name in ("model", "X", "y"))
        fits_the_data = np.shape(X) == (*np.shape(y), getattr(model, "n_features_in_", None))
        if fits_the_data and isinstance(X, np.ndarray):
            commonest = np.unique(y, return_counts=True)[1].max() / len(y)
            assert model.score(X, y) > (commonest if hasattr(model, "classes_") else 0)
    CLAIMS.get(page, id)(names)
    for difference in re.findall(r"max_abs_diff +(\S+)", capsys.readouterr().out):
        assert float(difference) < 1e-9
    plt.close("all")


@pytest.mark.parametrize("page", PAGES)
def test_links(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", read(page)))
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)", prose):
        name, _, anchor = link.partition("#")
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists(), link
        if anchor and target.suffix == ".md":
            headings = re.findall(r"^#+ (.*)", FENCE.sub("", read(target)), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
            assert anchor in slugs, link


PUBLIC = {
    f"{module.__name__.rpartition('.')[2]}.{name}": member
    for module in MODULES
    for name in module.__all__
    if inspect.isclass(member := getattr(module, name)) or inspect.isfunction(member)
}
PUBLIC |= {
    f"{name}.{method}": getattr(member, method)
    for name, member in PUBLIC.items()
    for method in METHODS
    if hasattr(member, "fit") and hasattr(member, method)
}


def entries(docstring, title):
    """The names that a numpydoc section lists."""
    pattern = rf"^{title}\n-+\n(.*?)(?=^\w[\w ]*\n-+$|\Z)"
    section = "".join(re.findall(pattern, docstring, re.DOTALL | re.MULTILINE))
    heads = re.findall(r"^(\w+(?:, \w+)*)(?: : .+)?$", section, re.MULTILINE)
    return [name for head in heads for name in head.split(", ")]


@pytest.mark.parametrize("name", PUBLIC)
def test_each_parameter_is_documented(name):
    member = PUBLIC[name]
    docstring = inspect.getdoc(member)
    assert docstring and not docstring.startswith(f"{member.__name__}(")  # as Python makes up
    parameters = set(inspect.signature(member).parameters) - {"self"}
    listed = entries(docstring, "Parameters") or entries(docstring, "Attributes")
    assert set(listed) == parameters


WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(ROOT.glob("fastgd/**/*.py"))
    if ">>> " in read(path)
]


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_docstring_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module, runner = importlib.import_module(name), doctest.DocTestRunner()
    tests = doctest.DocTestFinder().find(module)
    for member in vars(module).values():  # public classes name another module as their own
        if inspect.isclass(member) and member in PUBLIC.values():
            tests += doctest.DocTestFinder().find(member, globs=vars(module).copy())
    for test in tests:
        runner.run(test)
    assert runner.tries and not runner.failures
