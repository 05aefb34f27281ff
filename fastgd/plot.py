"""Pictures of a fit or a descent. Each function draws on `ax`, or a new figure, and returns it."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

try:
    import matplotlib.pyplot as plt
    from matplotlib.axes import Axes
    from matplotlib.ticker import MaxNLocator
except ImportError as error:
    raise ImportError(
        'fastgd.plot needs matplotlib, which is in the "plot" extra: pip install "fastgd[plot]"'
    ) from error

from fastgd.sweep import Sweep

__all__ = ["decision_boundary", "descent_path", "learning_rates", "loss_curve"]

# Okabe and Ito's colours for colour-blind readers, less the yellow, which is faint on white.
# Dashes and markers differ too, so that nothing is told by colour alone.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
DASHES = ("-", "--", "-.", ":")
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")


def loss_curve(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the loss after each epoch, and the validation loss where there is one.

    Parameters
    ----------
    model : fitted model, list of them, or dict of them by label
        Those in a list are labelled by the settings in which they differ.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    models = _labelled(model, _model_labels)
    for _, each in models:
        check_is_fitted(each, "loss_curve_")
    ax = _axes(ax)
    entries: list[tuple[Any, Any]] = []
    for label, each in models:
        entries.append((_draw_curve(ax, each.loss_curve_, len(entries)), label))
        if (held_out := getattr(each, "validation_curve_", None)) is not None:
            entries.append((_draw_curve(ax, held_out, len(entries)), f"{label}, validation"))
    _finish_curves(ax, entries)
    return ax


def learning_rates(sweep: Sweep, *, ax: Axes | None = None) -> Axes:
    """Draw the loss curve of each rate in a sweep, with its status in the legend.

    Parameters
    ----------
    sweep : Sweep
        The result of `fastgd.sweep_learning_rates`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    if not isinstance(sweep, Sweep):
        raise ValueError(f"learning_rates draws what sweep_learning_rates returns; got {sweep!r}.")
    ax, best = _axes(ax), sweep.best
    entries = []
    for index, trial in enumerate(sweep.trials):
        line = _draw_curve(ax, trial.loss_curve, index)
        line.set_linewidth(3 if trial is best else 1.5)
        entries.append((line, f"{trial.rate:g}: {trial.status}" + " (best)" * (trial is best)))
    _finish_curves(ax, entries, "learning rate")
    stable = [trial.loss_curve for trial in sweep.trials if trial.status != "diverged"]
    if 0 < len(stable) < len(sweep.trials):  # let diverging curves leave by the top
        low, high = min(map(np.min, stable)), max(map(np.max, stable))
        if low > 0:
            spread = max(high / low, 2.0)
            ax.set(yscale="log", ylim=(low / spread**0.05, high * min(spread**0.5, 100)))
    return ax


def decision_boundary(model: Any, X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """Shade the region of each predicted class, under the labelled points.

    Parameters
    ----------
    model : fitted classifier, or a pipeline that ends in one
        It needs `decision_function` or `predict_proba`.
    X : array, data frame or sparse matrix of shape (n_samples, 2)
        The column names of a frame label the axes.
    y : array-like of shape (n_samples,)
        The labels, which the legend shows as they are.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    check_is_fitted(model)
    if not hasattr(model, "classes_"):
        raise ValueError(f"decision_boundary needs a classifier; got {type(model).__name__}.")
    points = np.asarray(X.toarray() if hasattr(X, "toarray") else X, dtype=float)
    labels = np.asarray(y).ravel()
    if points.ndim != 2 or points.shape[1] != 2 or not len(points):
        raise ValueError(f"decision_boundary needs X with two columns; got shape {points.shape}.")
    if len(labels) != len(points):
        raise ValueError(f"X has {len(points)} rows, but y has {len(labels)}.")
    model.predict(X)  # refuses NaN, and columns that are not those of the fit
    names = list(getattr(X, "columns", getattr(model, "feature_names_in_", ["X[:, 0]", "X[:, 1]"])))

    across, up = np.meshgrid(*(_span(column, 300) for column in points.T))
    margins = _class_margins(model, X, np.column_stack([across.ravel(), up.ravel()]))
    ax = _axes(ax)
    for index, margin in enumerate(margins.T.reshape(-1, *across.shape)):
        if margin.max() > 0:
            ax.contourf(across, up, margin, [0, np.inf], colors=_style(index)[0], alpha=0.15)
        if margin.min() < 0 < margin.max():
            ax.contour(across, up, margin, [0], colors="0.2", linewidths=1)
    classes = list(model.classes_)
    classes += [label for label in dict.fromkeys(labels.tolist()) if label not in classes]
    entries = []
    for index, label in enumerate(classes):
        colour, marker, _ = _style(index)
        dots = ax.scatter(
            *points[labels == label].T, color=colour, marker=marker, ec="white", lw=0.5, zorder=3
        )
        entries.append((dots, label))
    _label(ax, names[0], names[1], entries, getattr(y, "name", None))
    return ax


def descent_path(
    f: Callable[[Any], Any], result: Any, *, bounds: Any = None, ax: Axes | None = None
) -> Axes:
    """Draw the path of a descent on the curve of `f`, or on its contours for two variables.

    Parameters
    ----------
    f : callable
        The function that was minimised.
    result : result of `fastgd.minimize`, list of them, or dict of them by label
        A result with several starts shows them all, the best in colour.
    bounds : sequence of (low, high), optional
        The range to show of each variable. The default fits the paths.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    results = [result] if isinstance(result, Mapping) and "path" in result else result
    paths = _labelled(results, lambda runs: [f"from {_short(run.path[0])}" for run in runs])
    others = [run for _, best in paths for run in best.get("runs", ()) if run.path is not best.path]
    visited = np.vstack([_in_view(run) for run in others + [best for _, best in paths]])
    size = visited.shape[1]
    if size > 2:
        raise ValueError(f"descent_path draws one or two variables; got {size}. Plot fun_path.")
    count = 400 if size == 1 else 150
    if bounds is None:
        ticks = [_span(column, count) for column in visited.T]
    else:
        ticks = [np.linspace(low, high, count) for low, high in np.broadcast_to(bounds, (size, 2))]
    grid = np.stack(np.meshgrid(*ticks), axis=-1).reshape(-1, size)
    heights = _heights(f, grid[:, 0] if paths[0][1].takes_scalar else grid)

    ax = _axes(ax)
    if size == 1:
        ax.plot(ticks[0], heights, color="0.4")
    elif heights.count() and heights.min() < heights.max():
        # Quantiles spread the lines over valleys and walls alike.
        levels = np.unique(np.quantile(heights.compressed(), np.linspace(0, 1, 16)[1:-1] ** 2))
        surface = heights.reshape(count, count)
        lines = ax.contour(*ticks, surface, levels, colors="0.7", linewidths=0.7, linestyles="-")
        ax.clabel(lines, levels[::3], fmt="%.3g", fontsize=7, colors="0.4")
    ax.margins(0.08)
    ax.set(xlim=ticks[0][[0, -1]], ylim=ticks[1][[0, -1]] if size == 2 else ax.get_ylim())

    faint = [_draw_path(ax, run, ("0.55", ".", "-"), 0.7) for run in others]
    entries = []
    for index, (label, best) in enumerate(paths):
        entries.append((_draw_path(ax, best, _style(index), 1.5), f"{label}: {best.reason}"))
    entries += [(line, "other starts") for line in faint[:1]]
    if any(best.reason != "diverged" for _, best in paths):
        entries.append((plt.Line2D([], [], color="0.2", marker="*", ms=11, ls=""), "end"))
    _label(ax, *(("x", "f(x)") if size == 1 else ("x[0]", "x[1]")), entries)
    return ax


def _style(index: int) -> tuple[str, ...]:
    return tuple(cycle[index % len(cycle)] for cycle in (COLOURS, MARKERS, DASHES))


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _label(
    ax: Axes, across: Any, up: Any, entries: list[tuple[Any, Any]], title: Any = None
) -> None:
    """Show names as typed: matplotlib would read `$` as mathematics, and hide a leading `_`."""
    ax.set_xlabel(str(across), parse_math=False)
    ax.set_ylabel(str(up), parse_math=False)
    handles = [handle for handle, _ in entries]
    heading = None if title is None else str(title)
    legend = ax.legend(handles, ["?"] * len(entries), title=heading, fontsize="small")
    legend.get_title().set_parse_math(False)
    for text, (_, label) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=str(label), parse_math=False)


def _labelled(items: Any, make_labels: Callable[[list[Any]], list[str]]) -> list[tuple[Any, Any]]:
    if isinstance(items, Mapping):
        pairs = list(items.items())
    else:
        listed = list(items) if isinstance(items, list | tuple) else [items]
        pairs = list(zip(make_labels(listed), listed, strict=True))
    if not pairs:
        raise ValueError("There is nothing to draw: the list is empty.")
    return pairs


def _model_labels(models: list[Any]) -> list[str]:
    """The settings in which the models differ, or else their class names."""
    settings = [{"model": type(model).__name__, **model.get_params()} for model in models]
    labels = []
    for own in settings:
        varied = [k for k in own if any(repr(other.get(k)) != repr(own[k]) for other in settings)]
        words = [own[k] if k == "model" else f"{k}={own[k]}" for k in varied]
        labels.append(", ".join(words) or own["model"])
    return labels


def _draw_curve(ax: Axes, losses: np.ndarray, index: int) -> Any:
    shown = np.where(losses < 1e100, losses, np.nan)  # a log axis overflows near the float limit
    colour, marker, dashes = _style(index)
    marker = marker if len(losses) <= 20 else ""
    epochs = np.arange(1, len(losses) + 1)
    return ax.plot(epochs, shown, color=colour, marker=marker, ls=dashes, ms=4)[0]


def _finish_curves(ax: Axes, entries: list[tuple[Any, Any]], title: str | None = None) -> None:
    losses = np.concatenate([line.get_ydata() for line, _ in entries])
    positive = losses[losses > 0]
    if positive.size and positive.max() > 20 * positive.min():
        ax.set_yscale("log")
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5], integer=True, min_n_ticks=1))
    _label(ax, "epoch", "loss", entries, title)


def _span(values: np.ndarray, count: int) -> np.ndarray:
    margin = 0.12 * np.ptp(values) or 0.5 * abs(values[0]) or 1.0
    return np.linspace(values.min() - margin, values.max() + margin, count)


def _class_margins(model: Any, X: Any, grid: np.ndarray) -> np.ndarray:
    """Each class's lead over its best rival. Its zero contour is smoother than `predict`'s."""
    rows: Any = grid
    if hasattr(X, "columns"):  # a pipeline may choose its columns by name
        rows = type(X)(dict(zip(X.columns, grid.T, strict=True)))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X (does not have valid|has) feature names")
        scores = np.asarray(
            (getattr(model, "decision_function", None) or model.predict_proba)(rows)
        )
    if scores.ndim == 1:
        return np.column_stack([-scores, scores])
    second, first = np.sort(scores, axis=1)[:, -2:, None].transpose(1, 0, 2)
    return scores - np.where(scores == first, second, first)


def _heights(f: Callable[[Any], Any], points: np.ndarray) -> np.ma.MaskedArray:
    def height(point: Any) -> float:
        try:
            return float(np.asarray(f(point)).item())
        except (ValueError, ArithmeticError):  # the picture may reach beyond f's domain
            return np.nan

    with np.errstate(all="ignore"):
        return np.ma.masked_invalid([height(point) for point in points])


def _in_view(run: Any) -> np.ndarray:
    """The points to fit in the picture. Later ones of a diverging path would dwarf the rest."""
    return run.path[:6] if run.reason == "diverged" else run.path


def _draw_path(ax: Axes, run: Any, style: tuple[str, ...], width: float) -> Any:
    colour, marker, dashes = style
    points = run.path if run.path.shape[1] == 2 else np.column_stack([run.path, run.fun_path])
    if run.reason == "diverged":
        points = points[np.abs(points).max(axis=1) <= 1e3 * np.abs(points[:6]).max()]
    else:
        ax.plot(*points[-1], color=colour, marker="*", ms=9 * width, mec="white", mew=0.5, zorder=4)
    return ax.plot(*points.T, color=colour, marker=marker, ls=dashes, lw=width, ms=3)[0]


def _short(point: np.ndarray) -> str:
    return "(" + ", ".join(f"{value:.3g}" for value in point) + ")"
