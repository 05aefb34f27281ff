"""Tell good watermelons from bad ones by density and sugar content, and draw the boundary.

The 17 melons are table 3.0α of Zhou Zhihua, "Machine Learning".
"""

from pathlib import Path

import pandas as pd

import fastgd

melons = pd.read_csv(Path(__file__).with_name("watermelon.csv"), comment="#")
X, y = melons[["density", "sugar content"]], melons["good"]

model = fastgd.LogisticRegression(alpha=0).fit(X, y)
print("coefficients", model.coef_[0].round(4), "intercept", model.intercept_.round(4))
print(f"{model.score(X, y):.0%} of the melons are on the right side")

ax = fastgd.plot.decision_boundary(model, X, y)
ax.set_title("Is the watermelon good?")
ax.figure.savefig("watermelon.png", dpi=120)
print("Saved watermelon.png")
