"""The part of the models' docstrings that they all share."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T", bound=type)

_CLASS_WEIGHT = """\
class_weight : dict or "balanced", optional
    Multiplies `sample_weight`. "balanced" gives every class the same total weight.
"""

_SHARED = """{summary}

Parameters
----------
{own}method : {{"batch", "minibatch", "sgd"}}, default="batch"
    An update uses all rows, `batch_size` rows, or one row.
learning_rate : "auto", float or schedule, default="auto"
    "auto" finds the optimum on raw data. A number or a schedule from `fastgd.schedules` runs
    the textbook algorithm, step for step.
update : str or rule, default="plain"
    "plain", "momentum", "nesterov", "adagrad", "rmsprop", "adam", or a rule from
    `fastgd.updates`. All but "plain" need an explicit rate and no L1 penalty.
batch_size : int, default=256
sampling : {{"shuffle", "replace", "sequential"}}, default="shuffle"
    A new permutation each epoch, draws with replacement, or the rows as given.
max_iter : int, default=1000
    The most epochs to run.
tol : "auto", float or None, default="auto"
    The bound on the estimated relative gap to the optimum. "auto" is 1e-6, 1e-4 and 1e-3 for
    the three methods. None runs exactly `max_iter` epochs.
target_loss : float, optional
    Stop once `loss_curve_` is at or below this.
alpha : float or None, default={alpha}
    The penalty's strength. None is one over the total weight, which is scikit-learn's `C=1`.
l1_ratio : float, default=0.0
    The L1 share of the penalty.
fit_intercept : bool, default=True
{class_weight}n_iter_no_change : int, default=5
    Epochs without a better loss on `X_val` before the fit stops.
n_jobs : int, optional
    Threads. None is Numba's setting and -1 is all cores. It changes no bit of the result.
random_state : int, RandomState or Generator, optional
    Seeds the row order. The full-batch method needs none.
warm_start : bool, default=False
    Start from the last fit's coefficients.
verbose : bool, default=False
    Show a progress bar.
callback : callable, optional
    Called after each epoch with its `number`, `loss`, `coef` and `intercept` in one object.
    Returning True stops the fit.

Attributes
----------
coef_, intercept_, n_iter_, n_features_in_, feature_names_in_{classes}
    As in scikit-learn.
loss_curve_ : ndarray
    Per epoch: the objective after it ("batch"), or the mean loss met in it plus the penalty.
validation_curve_ : ndarray or None
    Per epoch: the mean loss on `X_val`.
converged_ : bool
    Whether the gap test passed.
stop_reason_ : str
    "converged", "max_iter", "target_loss", "callback", "validation", "separable" or "stalled".
"""


def documented(own: str = "", classifier: bool = False) -> Callable[[T], T]:
    """Complete a model's one-line docstring, given the entry for its own parameter."""

    def complete(cls: T) -> T:
        cls.__doc__ = _SHARED.format(
            summary=cls.__doc__,
            own=own and own + "\n",
            alpha=None if classifier else 0.0,
            class_weight=_CLASS_WEIGHT * classifier,
            classes=", classes_" * classifier,
        )
        return cls

    return complete
