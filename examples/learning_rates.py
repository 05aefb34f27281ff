"""Rates too small, right and too large: on a parabola, and then on a regression."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import scale

import fastgd


def parabola(x):
    return x**2


figure, axes = plt.subplot_mosaic("abc;ddd", figsize=(10, 7), layout="constrained")
rates = {"Too small": 0.01, "Right": 0.35, "Too large": 1.05}
for panel, (title, rate) in zip("abc", rates.items(), strict=True):
    result = fastgd.minimize(parabola, -2.0, learning_rate=rate, max_iter=20)
    fastgd.plot.descent_path(parabola, {f"rate {rate}": result}, bounds=(-4, 4), ax=axes[panel])
    axes[panel].set(title=title, ylim=(-5, 16))
    axes[panel].get_legend().set_loc("lower center")

X, y = load_diabetes(return_X_y=True)
model = fastgd.LinearRegression(max_iter=100)
sweep = fastgd.sweep_learning_rates(model, scale(X), y, rates=[0.003, 0.01, 0.03, 0.1, 0.3, 0.6])
print(sweep)
fastgd.plot.learning_rates(sweep, ax=axes["d"]).set_title("Linear regression on the diabetes table")
figure.savefig("learning_rates.png", dpi=120)
print("Saved learning_rates.png")
