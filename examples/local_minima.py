"""One descent ends in the nearest dip, or stays on a plateau. Many starts find the deepest dip."""

import matplotlib.pyplot as plt
import numpy as np

import fastgd


def f(v):
    """A shallow dip near (-2, -1) and a deep one near (2, 1), cut into level ground."""
    x, y = v
    shallow = np.exp(-((x + 2) ** 2 / 3 + (y + 1) ** 2))
    deep = 2 * np.exp(-((x - 2) ** 2 + (y - 1) ** 2) / 2)
    return min(0.0, 0.02 - shallow - deep)


box, slope, plateau = [(-6, 6), (-4, 4)], [-4.2, 0.0], [3.5, -3.0]
alone = {
    "gradient descent": fastgd.minimize(f, slope, learning_rate=0.5),
    "random search": fastgd.minimize(f, slope, method="random", random_state=0),
    "from the plateau": fastgd.minimize(f, plateau),
}
many = {"best of 12": fastgd.minimize(f, slope, starts=12, bounds=box, random_state=0)}
for name, result in (alone | many).items():
    print(f"{name:16}  {result.reason:7}  f = {result.fun:6.3f} at {result.x.round(2)}")

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
fastgd.plot.descent_path(f, alone, bounds=box, ax=left).set_title("One start gets stuck")
fastgd.plot.descent_path(f, many, bounds=box, ax=right).set_title("Many starts find the deep dip")
for ax in (left, right):
    ax.get_legend().set_loc("upper left")
figure.savefig("local_minima.png", dpi=120)
print("Saved local_minima.png")
