"""Fit a raw real table and a million generated rows with all three loops, beside NumPy."""

from time import perf_counter

import numpy as np
from sklearn.datasets import load_digits

import fastgd

METHODS = ("batch", "minibatch", "sgd")


def show_defaults(X, y):
    print("\n  No learning rate: the optimum, with no scaling or tuning")
    print(f"  {'method':<10}{'epochs':>7}{'seconds':>10}{'accuracy':>10}  stopped by")
    for method in METHODS:
        model = fastgd.LogisticRegression(method=method, random_state=0)
        model.fit(X, y)  # the first fit compiles, or loads compiled code from disk
        start = perf_counter()
        model.fit(X, y)
        seconds = perf_counter() - start
        print(
            f"  {method:<10}{model.n_iter_:>7}{seconds:>10.4f}{model.score(X, y):>10.1%}"
            f"  {model.stop_reason_}"
        )


def show_textbook_loops(X, y, rates, epochs):
    print("\n  A learning rate: the textbook loop, beside the same loop in NumPy")
    print(
        f"  {'method':<10}{'epochs':>7}{'rate':>10}{'fastgd s':>10}{'NumPy s':>10}"
        f"{'speed-up':>10}{'difference':>12}"
    )
    for method, rate, max_iter in zip(METHODS, rates, epochs, strict=True):
        model = fastgd.LogisticRegression(
            method=method, learning_rate=rate, max_iter=max_iter, random_state=0
        )
        result = fastgd.compare(model, X, y)
        print(
            f"  {method:<10}{max_iter:>7}{rate:>10g}{result.fastgd_seconds:>10.4f}"
            f"{result.reference_seconds:>10.4f}{result.speedup:>9.1f}x{result.max_abs_diff:>12.1e}"
        )


def generate(n_rows, n_columns):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, n_columns))
    return X, X @ rng.standard_normal(n_columns) + rng.logistic(size=n_rows) > 0


def main(n_rows=1_000_000):
    print("The first run compiles each loop as it goes. Later runs load them from disk.")

    X, y = load_digits(return_X_y=True)
    print(f"\nHandwritten digits, raw: {len(X)} rows x {X.shape[1]} columns")
    show_defaults(X, y)
    show_textbook_loops(X, y, rates=(3e-3, 3e-3, 1e-4), epochs=(100, 30, 10))

    X, y = generate(n_rows, 20)
    print(f"\nGenerated table: {len(X):,} rows x {X.shape[1]} columns")
    show_defaults(X, y)
    show_textbook_loops(X, y, rates=(1.0, 0.1, 0.001), epochs=(30, 5, 2))


if __name__ == "__main__":
    main()
