"""Fit a folder of Parquet files without loading it: `parquet_folder.py [folder label_column]`.

With no arguments it writes a small folder first. To use a cluster, create a
`distributed.Client` before `fit`; nothing else changes.
"""

import sys
import tempfile

import dask.dataframe as dd
import numpy as np
import pandas as pd

import fastgd

TRUE_COEF = [0.08, -0.001, 1.0]


def write_trips(folder):
    rng = np.random.default_rng(0)
    for month in range(1, 7):
        trips = pd.DataFrame({"delay": rng.exponential(15, 20_000)})
        trips["distance"] = rng.integers(100, 3000, len(trips))
        trips["storm"] = rng.random(len(trips)) < month / 20
        trips["late"] = trips.to_numpy(float) @ TRUE_COEF > rng.logistic(size=len(trips))
        trips.to_parquet(f"{folder}/month-{month}.parquet")
    return folder, "late"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder, label = sys.argv[1:] or write_trips(scratch)
        table = dd.read_parquet(folder)
        X, y = table.drop(columns=label), table[label]
        model = fastgd.LogisticRegression().fit(X, y)
        print(pd.DataFrame(model.coef_, columns=model.feature_names_in_))
        chances = model.predict_proba(X)  # a Dask array: nothing is read until it is computed
        print("mean probability of", model.classes_, "is", chances.mean(axis=0).compute())
