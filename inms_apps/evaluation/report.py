"""The results as one HTML page that loads nothing else."""

from base64 import b64encode
from typing import Any

from inms.errors import import_extra
from inms_apps.evaluation.plots import plot_comparison, plot_judge, plot_stream


def render(results: dict[str, Any]) -> str:
    jinja = import_extra("jinja2", "eval")
    pages = jinja.Environment(
        loader=jinja.PackageLoader("inms_apps.evaluation", "."),
        autoescape=True,
        undefined=jinja.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"interval": interval, "image": _data_url, "subset_name": subset_name}
    pages.globals |= {
        "plot_stream": plot_stream,
        "plot_comparison": plot_comparison,
        "plot_judge": plot_judge,
    }
    return str(pages.get_template("report.html").render(results))


def interval(estimate: dict[str, float] | None, style: str = ".1f") -> str:
    if not estimate:
        return "no score"
    return f"{estimate['value']:{style}} [{estimate['low']:{style}}, {estimate['high']:{style}}]"


def subset_name(subset: str) -> str:
    """What follows "40 questions" in a heading."""
    return {"all": "", "unseen": " that the pool does not hold"}.get(subset, f" ({subset})")


def _data_url(svg: str) -> str:
    return "data:image/svg+xml;base64," + b64encode(svg.encode()).decode()
