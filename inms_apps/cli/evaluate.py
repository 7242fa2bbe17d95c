"""`inms eval`."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from inms.errors import InputError
from inms.limits import MAX_K
from inms_apps.cli.common import JsonOption
from inms_apps.cli.output import print_json, say
from inms_apps.cli.savings import PriceOption, read_prices
from inms_apps.evaluation.options import DEFAULT_METRICS, Experiment, Metric, Options, Signal

_STREAM = "The stream and teacher experiments"
_TEACHER = "The teacher experiment"


def evaluate(
    data: Annotated[
        Path, Argument(help="A JSONL or CSV file of pairs, a domain's folder, or a folder of domains.")
    ],
    experiment: Annotated[
        list[Experiment] | None,
        Option(
            "--experiment", "-e", case_sensitive=False, show_default="retrievers", help="May be repeated."
        ),
    ] = None,
    every: Annotated[bool, Option("--all", help="Run every experiment.")] = False,
    model: Annotated[
        list[str] | None,
        Option(
            show_default="SmolLM2-360M-Instruct",
            help="A Hugging Face name, provider:model, or an OpenAI-compatible URL#model. "
            "Repeat it for the models experiment; the others use the first.",
        ),
    ] = None,
    retrieval_only: Annotated[
        bool, Option("--retrieval-only", help="Score the recalled answers; call no model.")
    ] = False,
    metric: Annotated[
        list[Metric] | None,
        Option(
            case_sensitive=False,
            show_default="f1, rouge2, rougel",
            help="May be repeated; the first is plotted.",
        ),
    ] = None,
    only: Annotated[list[str] | None, Option(help="Test only this domain or agent. May be repeated.")] = None,
    questions: Annotated[
        int | None, Option(min=1, show_default="all", help="Test questions an agent.")
    ] = None,
    stream: Annotated[
        int | None, Option(min=1, show_default="all", help="Questions to grow a pool with.")
    ] = None,
    phases: Annotated[
        int, Option(min=1, help="How often a growing pool is tested after its start.")
    ] = Options.phases,
    k: Annotated[int, Option("--k", "-k", min=1, max=MAX_K, help="Memories shown.")] = Options.k,
    max_tokens: Annotated[int, Option(min=1, help="The longest answer.")] = Options.max_tokens,
    embedder: Annotated[
        str | None, Option(show_default="all-MiniLM-L6-v2", help="A sentence-transformers model.")
    ] = None,
    judge: Annotated[
        str, Option(help="'local', 'relevance', 'none', or a model named as for --model.")
    ] = Options.judge,
    judge_tokens: Annotated[int, Option(min=1, help="The judge's longest reply.")] = Options.judge_tokens,
    threshold: Annotated[
        float, Option(min=0, max=100, help="The score that the gate asks.")
    ] = Options.threshold,
    arm: Annotated[
        list[Signal] | None,
        Option(case_sensitive=False, show_default="all", help="May be repeated.", rich_help_panel=_STREAM),
    ] = None,
    first_pool: Annotated[
        int, Option(min=0, help="Right pairs that a pool starts with.", rich_help_panel=_STREAM)
    ] = Options.first_pool,
    skip: Annotated[
        int, Option(min=0, help="Leave out this many requests at the start.", rich_help_panel=_STREAM)
    ] = Options.skip,
    system: Annotated[
        str, Option(help="The agents' system prompt.", rich_help_panel=_STREAM)
    ] = Options.system,
    database: Annotated[
        Path | None,
        Option(help="Grade answers as SQL, by running them on this SQLite file.", rich_help_panel=_STREAM),
    ] = None,
    logprobs: Annotated[
        bool, Option("--logprobs", help="Have the model return log-probabilities.", rich_help_panel=_STREAM)
    ] = False,
    setting: Annotated[
        list[str] | None,
        Option(help="A plugin setting, as NAME=VALUE. May be repeated.", rich_help_panel=_STREAM),
    ] = None,
    teacher: Annotated[
        str | None,
        Option(show_default="the reference answers", help="Named as for --model.", rich_help_panel=_TEACHER),
    ] = None,
    quality: Annotated[
        float,
        Option(help="The share of answers that should agree with the teacher's.", rich_help_panel=_TEACHER),
    ] = Options.quality,
    prefill: Annotated[
        int, Option(min=0, help="The teacher's answers that the pool starts with.", rich_help_panel=_TEACHER)
    ] = Options.prefill,
    shift: Annotated[
        bool, Option("--shift", help="Change to other kinds of answer halfway.", rich_help_panel=_TEACHER)
    ] = False,
    price: PriceOption = None,
    out: Annotated[Path, Option(help="The folder for results.json and report.html.")] = Path("inms-eval"),
    cache: Annotated[
        Path | None, Option(show_default="the --out folder", help="The folder for models' replies.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Measure what shared memory is worth on your own pairs."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    from inms_apps.evaluation.display import show
    from inms_apps.evaluation.running import run
    from inms_apps.models import DEFAULT_MODEL

    if retrieval_only and model:
        raise InputError("--retrieval-only calls no model, but --model names one. Leave out one of the two.")
    options = Options(
        experiments=tuple(Experiment if every else dict.fromkeys(experiment or Options.experiments)),
        models=() if retrieval_only else tuple(dict.fromkeys(model or [DEFAULT_MODEL])),
        metrics=tuple(dict.fromkeys(metric or DEFAULT_METRICS)),
        only=tuple(only or ()),
        embedder=embedder,
        judge=judge,
        judge_tokens=judge_tokens,
        threshold=threshold,
        k=k,
        max_tokens=max_tokens,
        questions=questions,
        stream=stream,
        phases=phases,
        arms=tuple(dict.fromkeys(arm or Options.arms)),
        first_pool=first_pool,
        skip=skip,
        system=system,
        database=database,
        logprobs=logprobs,
        settings=dict(map(_read_setting, setting or ())),
        teacher=teacher,
        quality=quality,
        prefill=prefill,
        shift=shift,
        prices=read_prices(price),
    )
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
    )
    with Progress(*columns, console=Console(stderr=True, markup=False, highlight=False)) as progress:
        results = run(data, options, out, cache or out, progress)
    if as_json:
        print_json(results)
    else:
        show(results, Console(markup=False, emoji=False, highlight=False))
    say(f"Wrote {out / 'report.html'} and {out / 'results.json'}", err=as_json)


def _read_setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"The setting {text!r} has no value. Write it like min_similarity=0.3.")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value
