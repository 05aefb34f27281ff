"""What to tell the user when a fit ends away from the optimum."""

from typing import Any

from fastgd.solvers.driver import Outcome
from fastgd.solvers.objective import Objective


def complaint_about(outcome: Outcome, objective: Objective, tol: Any) -> str | None:
    last, start_value = outcome.curve[-1], outcome.start_value
    if outcome.reason not in ("max_iter", "stalled", "separable"):
        return None
    if last - start_value > 0.1 * abs(start_value) + 1e-15:
        return f"The loss rose from {start_value:.4g} to {last:.4g}. Lower learning_rate."
    if tol is None:
        return None
    if outcome.reason == "separable" or last < objective.proof_of_separation:
        return (
            "The classes are perfectly separable, so without a penalty there is no optimum and "
            "the size of the coefficients means nothing. Set alpha above 0."
        )
    if outcome.reason == "stalled":
        return (
            f"The fit stopped making progress before its gap was within tol={tol:g}. Columns may "
            "be collinear to within rounding error, where a larger alpha or tol helps, or a row "
            "may hold huge values, such as a missing-value code."
        )
    return f"The gap was not within tol={tol:g} after {len(outcome.curve)} epochs. Raise max_iter."
