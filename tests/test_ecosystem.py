"""The models behave as scikit-learn's tools expect, and old pickles still open."""

import io
import pickle

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import KINDS, TESTS, make_data, make_model

import fastgd


@parametrize_with_checks([model() for model in dict.fromkeys(row[0] for row in KINDS.values())])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_one_grid_spans_the_methods():
    X, y = make_data("logistic")
    pipeline = make_pipeline(StandardScaler(), make_model("logistic", batch_size=32))
    grid = {
        "logisticregression__method": ["batch", "minibatch", "sgd"],
        "logisticregression__alpha": [0.01, 100],
    }
    search = GridSearchCV(pipeline, grid, scoring="neg_log_loss", cv=3, error_score="raise")
    serial = search.fit(X, y).cv_results_["mean_test_score"]
    assert search.best_params_["logisticregression__alpha"] == 0.01
    in_workers = search.set_params(n_jobs=2).fit(X, y).cv_results_["mean_test_score"]
    assert_allclose(in_workers, serial, rtol=1e-9)


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_with_mixed_columns_and_series(library):
    X, y = make_data("logistic", 100, 3)
    columns = {"size": X[:, 0], "count": (5 * X[:, 1]).astype(int), "flag": X[:, 2] > 0}
    frame, labels = library.DataFrame(columns), np.array(["no", "yes"])[y]
    weights = 1.0 + np.arange(100) % 2
    model = fastgd.LogisticRegression()
    model.fit(frame, library.Series(labels.tolist()), library.Series(weights))
    X = np.column_stack(list(columns.values()))
    expected = fastgd.LogisticRegression().fit(X, labels, weights)
    assert_allclose(model.predict_proba(frame), expected.predict_proba(X), atol=1e-9)
    assert list(model.feature_names_in_) == list(columns)
    assert list(model.predict(frame)) == list(expected.predict(X))


class PublicOnly(pickle.Unpickler):
    """Opens NumPy's arrays, and classes under names that fastgd promises to keep."""

    def find_class(self, module, name):
        found = super().find_class(module, name)
        if module.split(".")[0] != "numpy":
            homes = (fastgd, fastgd.updates, fastgd.schedules, fastgd.losses)
            assert any(getattr(home, name, None) is found for home in homes), (module, name)
        return found


@pytest.mark.parametrize("kind", KINDS)
def test_pickles_hold_public_classes_and_plain_data(kind):
    X, y = make_data(kind)
    rate, rule = fastgd.schedules.Cosine(0.01, 5), fastgd.updates.Adam()
    for settings in ({}, {"learning_rate": rate, "update": rule, "max_iter": 5, "tol": None}):
        model = make_model(kind, **settings).fit(X, y)
        copy = PublicOnly(io.BytesIO(pickle.dumps(model))).load()
        assert_array_equal(copy.predict(X), model.predict(X))


# Each file holds (model, X, model.predict(X)) from version 0.1.0. Add files; never rewrite one.
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", [*KINDS, "custom_regression", "custom_classifier"])
def test_pickles_from_earlier_releases(name):
    kind = {"custom_regression": "linear", "custom_classifier": "logistic"}.get(name, name)
    with open(TESTS / "pickles" / f"{name}.pkl", "rb") as file:
        model, X, predictions = PublicOnly(file).load()
    assert_allclose(model.predict(X), predictions, rtol=1e-12)
    assert model.set_params(warm_start=True).fit(*make_data(kind)).converged_


def test_training_a_memory_mapped_model(method, tmp_path):
    X, y = make_data("logistic")
    path = tmp_path / "model.joblib"
    joblib.dump(make_model("logistic", method=method, warm_start=True).fit(X, y), path)
    saved = path.read_bytes()
    assert joblib.load(path, mmap_mode="r").fit(X[:200], y[:200]).converged_
    assert path.read_bytes() == saved
