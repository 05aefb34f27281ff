"""Fit y = 2 x1 + x2 + 3 to ten rows: the textbook steps, the default fit, then the three loops."""

import matplotlib.pyplot as plt

import fastgd

X = [[1, 2], [2, 1], [2, 3], [3, 5], [1, 3], [4, 2], [7, 3], [4, 5], [11, 3], [8, 7]]
y = [7, 8, 10, 14, 8, 13, 20, 16, 28, 26]
start = {"coef_init": [0.7, 0.8], "intercept_init": 0.9}
textbook = {"learning_rate": 0.005, "max_iter": 100, "tol": None, "random_state": 0}

loops = {
    method: fastgd.LinearRegression(method=method, batch_size=3, **textbook).fit(X, y, **start)
    for method in ("batch", "minibatch", "sgd")
}
for name, model in {**loops, "default": fastgd.LinearRegression().fit(X, y)}.items():
    print(f"{name:9}  coefficients {model.coef_.round(4)}  intercept {model.intercept_:.4f}")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
fastgd.plot.loss_curve(loops["batch"], ax=left).set_title("100 full-batch steps at rate 0.005")
fastgd.plot.loss_curve(loops, ax=right).set_title("10, 3 and 1 rows to a step")
figure.savefig("ten_rows.png", dpi=120)
print("Saved ten_rows.png")
