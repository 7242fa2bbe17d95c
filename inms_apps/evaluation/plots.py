"""The report's plots, as SVG."""

import io
import warnings
from statistics import fmean
from typing import Any

from inms.errors import import_extra

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_STYLE = {
    # Text stays text, drawn by the browser in any script; a user's $ is no formula.
    "svg.fonttype": "none",
    "text.parse_math": False,
    "svg.hashsalt": "inms",
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def plot_comparison(result: dict[str, Any], figures: dict[str, Any], metric: str, name: str) -> str:
    means = [(arm, mean) for arm in result["arms"] if (mean := figures["arms"][arm["label"]][metric]["mean"])]
    if result["step_name"]:
        return _svg(3.2, lambda axes: _lines(axes, means, result["step_name"], name))
    return _svg(0.9 + 0.32 * len(means), lambda axes: _bars(axes, means, name))


def plot_stream(result: dict[str, Any], metric: str, name: str) -> str:
    """Each set-up's moving average, over a quarter of the stream."""
    count = len(result["questions"])
    window = max(1, count // 4)
    ends = range(window, count + 1)

    def draw(axes: Any) -> None:
        for arm, colour in zip(result["arms"], _COLOURS, strict=False):
            scores = arm["scores"][metric]
            axes.plot(
                ends, [fmean(scores[end - window : end]) for end in ends], color=colour, label=arm["label"]
            )
        axes.set(xlabel="Requests", ylabel=f"{name} (mean of the last {window})")
        axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))

    return _svg(3.6, draw)


def plot_judge(result: dict[str, Any]) -> str:
    def draw(axes: Any) -> None:
        for kind, colour in zip(result["kinds"], reversed(_COLOURS), strict=False):
            errors = kind["errors_by_threshold"]
            label = "good, refused" if kind["kind"] == "good" else kind["kind"]
            axes.plot([int(at) for at in errors], list(errors.values()), color=colour, label=label)
        axes.axvline(result["threshold"], color="grey", linestyle=":")
        axes.set(xlabel="Threshold", ylabel="Errors, %")
        axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))

    return _svg(3.2, draw)


def _bars(axes: Any, means: list[tuple[Any, Any]], name: str) -> None:
    values = [mean["value"] for _, mean in means]
    axes.barh([arm["label"] for arm, _ in means], values, xerr=_reach(means), color=_COLOURS[5], capsize=3)
    axes.invert_yaxis()
    axes.set(xlabel=name)


def _lines(axes: Any, means: list[tuple[Any, Any]], step_name: str, name: str) -> None:
    steps = sorted({arm["step"] for arm, _ in means})
    names = list(dict.fromkeys(arm["series"] for arm, _ in means))
    for place, (series, colour) in enumerate(zip(names, _COLOURS, strict=False)):
        points = [(arm, mean) for arm, mean in means if arm["series"] == series]
        # Set a little apart, so that one series' intervals do not hide another's.
        shift = (place - (len(names) - 1) / 2) * steps[-1] / 80
        across, up = [arm["step"] + shift for arm, _ in points], [mean["value"] for _, mean in points]
        axes.errorbar(across, up, yerr=_reach(points), color=colour, marker="o", capsize=3, label=series)
    axes.set(xlabel=step_name, ylabel=name, xticks=steps)
    if len(names) > 1:
        axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))


def _reach(means: list[tuple[Any, Any]]) -> list[list[float]]:
    return [[abs(mean[end] - mean["value"]) for _, mean in means] for end in ("low", "high")]


def _svg(height: float, draw: Any) -> str:
    figures = import_extra("matplotlib.figure", "eval")
    with import_extra("matplotlib", "eval").rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = figures.Figure(figsize=(8, height), layout="constrained")
        draw(figure.subplots())
        drawing = io.StringIO()
        figure.savefig(drawing, format="svg", metadata={"Date": None})
    return drawing.getvalue()
