"""The results in a terminal, in brief."""

from typing import Any

from rich.console import Console
from rich.table import Table

from inms_apps.evaluation.report import interval, subset_name
from inms_apps.terminal import printable


def show(results: dict[str, Any], console: Console) -> None:
    for result in results["experiments"]:
        title = printable(f"{result['title']}: {result['domain']}")
        if result["experiment"] == "judge":
            console.print(_judge_table(title, result))
            continue
        metrics = list(result["metrics"].items())
        for figures in result["figures"]:
            if figures["agent"] != result["figures"][0]["agent"]:
                break
            if figures["n"]:
                for metric, name in metrics if result["experiment"] in ("stream", "teacher") else metrics[:1]:
                    console.print(_comparison_table(title, figures, metric, name))
            else:
                console.print("Every test question is also in the pool, so these scores measure copying.")
    for skip in results["skipped"]:
        console.print(printable(f"Not run: {skip['experiment']} on {skip['domain']}. {skip['why']}"))


def _comparison_table(title: str, figures: dict[str, Any], metric: str, name: str) -> Table:
    which = subset_name(figures["subset"])
    table = Table("Set-up", name, "Difference", title=f"{title}, {figures['n']} questions{which}")
    for label, by_metric in figures["arms"].items():
        figure = by_metric[metric]
        differences = [
            f"{versus['outcome']} against {other}: {interval(versus['gain'], '+.1f')}"
            for other, versus in figure["versus"].items()
        ]
        table.add_row(label, interval(figure["mean"]), "\n".join(differences))
    return table


def _judge_table(title: str, result: dict[str, Any]) -> Table:
    table = Table("Answers", "AUC", f"Errors at {result['threshold']:g}, %", "No verdict", title=title)
    for kind in result["kinds"]:
        auc = interval(kind["auc"], ".2f") if kind["auc"] else ""
        table.add_row(kind["kind"], auc, interval(kind["errors"]), str(kind["no_verdict"]))
    return table
