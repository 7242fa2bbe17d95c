"""The results as one HTML page that loads nothing else."""

from base64 import b64encode
from typing import Any

from inms.errors import import_extra
from inms_apps.evaluation.options import METRIC_NAMES
from inms_apps.evaluation.plots import plot_comparison, plot_judge


def render(results: dict[str, Any]) -> str:
    jinja = import_extra("jinja2", "eval")
    pages = jinja.Environment(
        loader=jinja.PackageLoader("inms_apps.evaluation", "."),
        autoescape=True,
        undefined=jinja.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"interval": interval, "image": _data_url}
    pages.globals |= {"names": METRIC_NAMES, "plot_comparison": plot_comparison, "plot_judge": plot_judge}
    return str(pages.get_template("report.html").render(results))


def interval(estimate: dict[str, float] | None, style: str = ".1f") -> str:
    if not estimate:
        return "no score"
    return f"{estimate['value']:{style}} [{estimate['low']:{style}}, {estimate['high']:{style}}]"


def _data_url(svg: str) -> str:
    return "data:image/svg+xml;base64," + b64encode(svg.encode()).decode()
