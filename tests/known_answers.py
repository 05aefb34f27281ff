"""Two small tables whose answers are known."""

import numpy as np

# Ten rows with y = 2 x1 + x2 + 3 exactly.
TEN_ROWS_X = np.array(
    [[1, 2], [2, 1], [2, 3], [3, 5], [1, 3], [4, 2], [7, 3], [4, 5], [11, 3], [8, 7]], dtype=float
)
TEN_ROWS_Y = np.array([7, 8, 10, 14, 8, 13, 20, 16, 28, 26], dtype=float)
TEN_ROWS_COEF, TEN_ROWS_INTERCEPT = (2.0, 1.0), 3.0

# 100 full-batch steps at rate 0.005.
TEN_ROWS_START = {"coef_init": (0.7, 0.8), "intercept_init": 0.9}
TEN_ROWS_STEPPED_COEF = (2.03856482222049, 1.38644582582094)
TEN_ROWS_STEPPED_INTERCEPT = 1.23315109787753
TEN_ROWS_FIRST_AND_LAST_LOSS = (28.27837256625, 0.290229819396)

# Watermelon table 3.0α, from Zhou Zhihua, "Machine Learning": density and sugar content.
_GOOD = [
    (0.697, 0.460),
    (0.774, 0.376),
    (0.634, 0.264),
    (0.608, 0.318),
    (0.556, 0.215),
    (0.403, 0.237),
    (0.481, 0.149),
    (0.437, 0.211),
]
_BAD = [
    (0.666, 0.091),
    (0.243, 0.267),
    (0.245, 0.057),
    (0.343, 0.099),
    (0.639, 0.161),
    (0.657, 0.198),
    (0.360, 0.370),
    (0.593, 0.042),
    (0.719, 0.103),
]
WATERMELON_X = np.array(_GOOD + _BAD)
WATERMELON_Y = np.array([1] * len(_GOOD) + [0] * len(_BAD))
# Logistic regression without a penalty.
WATERMELON_COEF, WATERMELON_INTERCEPT = (3.15832966, 12.52119579), -4.42886451
