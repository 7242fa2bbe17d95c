"""A whole run: each experiment on each domain, with the JSON and the report rewritten after each."""

import json
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rich.progress import Progress

from inms.admin import DEFAULT_EMBEDDER
from inms.errors import InputError, StorageError
from inms_apps.datasets import Domain, read_domains
from inms_apps.evaluation import experiments, growth, stream, teaching
from inms_apps.evaluation.bench import Bench, NotApplicableError
from inms_apps.evaluation.generation import Generations
from inms_apps.evaluation.judging import measure_judge
from inms_apps.evaluation.metrics import Scorer
from inms_apps.evaluation.options import Experiment, Options
from inms_apps.evaluation.pools import Pools
from inms_apps.evaluation.report import render
from inms_apps.evaluation.results import Comparison, summarise
from inms_apps.models import public_name

FORMAT = 1
_COMPARISONS: dict[Experiment, Callable[[Bench], Comparison]] = {
    Experiment.SHOTS: experiments.shots,
    Experiment.RETRIEVERS: experiments.retrievers,
    Experiment.POOLS: experiments.pools,
    Experiment.MODELS: experiments.models,
    Experiment.GROWTH: growth.growth,
    Experiment.RECOVERY: growth.recovery,
    Experiment.STREAM: stream.stream,
    Experiment.TEACHER: teaching.teaching,
}


def run(data: Path, options: Options, out: Path, cache: Path, progress: Progress) -> dict[str, Any]:
    domains = read_domains(data)
    chosen = _chosen(domains, options.only)
    shown = replace(
        options,
        models=tuple(map(public_name, options.models)),
        judge=public_name(options.judge),
        teacher=options.teacher and public_name(options.teacher),
        embedder=options.embedder or DEFAULT_EMBEDDER,
    )
    results: dict[str, Any] = {
        "format": FORMAT,
        "inms": version("inms"),
        "data": data.resolve().name,
        "options": asdict(shown) | {"database": options.database and options.database.name},
        "complete": False,
        "experiments": [],
        "skipped": [],
    }
    # Now, so that a folder that cannot be written is found before any work is done.
    _save(results, out)
    task = progress.add_task("", total=len(chosen) * len(options.experiments))
    with closing(Generations(cache, progress)) as generations:
        tools = (generations, Scorer(options, generations), Pools(options, generations), progress)
        for domain in chosen:
            bench = Bench(domain, [other for other in domains if other is not domain], options, *tools)
            for experiment in options.experiments:
                progress.update(task, description=f"{experiment} on {domain.name}")
                try:
                    results["experiments"].append({"experiment": experiment} | _measure(experiment, bench))
                except NotApplicableError as why:
                    results["skipped"].append(
                        {"experiment": experiment, "domain": domain.name, "why": str(why)}
                    )
                progress.advance(task)
                results["complete"] = (domain, experiment) == (chosen[-1], options.experiments[-1])
                _save(results, out)
    return results


def _measure(experiment: Experiment, bench: Bench) -> dict[str, Any]:
    if experiment is Experiment.JUDGE:
        return measure_judge(bench)
    return summarise(
        _COMPARISONS[experiment](bench), bench.domain.name, bench.questions, bench.options.metrics
    )


def _chosen(domains: Sequence[Domain], only: Sequence[str]) -> list[Domain]:
    names = [name for domain in domains for name in dict.fromkeys([domain.name, *domain.tests])]
    if unknown := [name for name in only if name not in names]:
        raise InputError(f"The data has no domain or agent {unknown[0]!r}. Pass one of: {', '.join(names)}.")
    return [domain for domain in domains if not only or {domain.name, *domain.tests} & set(only)]


def _save(results: dict[str, Any], out: Path) -> None:
    files = {
        "results.json": json.dumps(results, ensure_ascii=False, allow_nan=False),
        "report.html": render(results),
    }
    try:
        out.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (out / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise StorageError(
            f"The results cannot be written to {out}: {error.strerror}. Pass another --out."
        ) from error
