import runpy

from support import TESTS


def test_quickstart_on_fewer_rows(capsys):
    runpy.run_path(str(TESTS.parent / "examples" / "quickstart.py"))["main"](n_rows=5000)
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    rows = [words for words in lines if words and words[0] in ("batch", "minibatch", "sgd")]
    assert len(rows) == 12
    assert all(words[-1] == "converged" or float(words[-1]) < 1e-10 for words in rows)
