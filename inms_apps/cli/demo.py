"""`inms demo`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from inms import InputError
from inms_apps.cli.common import JsonOption
from inms_apps.cli.output import print_json

_GROW, _TESTS, _SHOW = 30, 60, 3
_WITH_DATA = "With --data"


class Domain(StrEnum):
    PLANS = "plans"
    LOGIC = "logic"
    LITERARY = "literary"


class Judge(StrEnum):
    LOCAL = "local"
    MODEL = "model"


def demo(
    domain: Annotated[
        Domain | None,
        Argument(
            case_sensitive=False,
            show_default="the help desk, then plans",
            help="Run only this domain's three agents.",
        ),
    ] = None,
    model: Annotated[
        str | None,
        Option(
            show_default="SmolLM2-360M-Instruct, run locally",
            help="A Hugging Face model, provider:model, or an OpenAI-compatible URL with an optional #model.",
        ),
    ] = None,
    judge: Annotated[
        Judge, Option(case_sensitive=False, help="The local judge, or the model itself with the rubric.")
    ] = Judge.LOCAL,
    pool: Annotated[
        Path | None,
        Option(metavar="DIR", show_default="a temporary one", help="Keep the pool in this folder."),
    ] = None,
    max_tokens: Annotated[
        int | None, Option(min=1, show_default="128; 192 for literary", help="The limit for every answer.")
    ] = None,
    data: Annotated[
        Path | None,
        Option(metavar="DIR", help="Measure on a folder with seed.jsonl, stream.jsonl and test-AGENT.jsonl."),
    ] = None,
    grow: Annotated[
        int | None,
        Option(
            min=0, show_default=str(_GROW), rich_help_panel=_WITH_DATA, help="Stream questions to answer."
        ),
    ] = None,
    tests: Annotated[
        int | None,
        Option(min=1, show_default=str(_TESTS), rich_help_panel=_WITH_DATA, help="Test questions to score."),
    ] = None,
    show: Annotated[
        int | None,
        Option(min=0, show_default=str(_SHOW), rich_help_panel=_WITH_DATA, help="Test answers to print."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Watch one agent's corrections reach the others, in both frameworks.

    It needs no API key.
    """
    if data is None and (grow, tests, show) != (None, None, None):
        raise InputError(
            "--grow, --tests and --show apply to a folder of data. Add --data DIR, or drop them."
        )
    if data is not None and domain is not None:
        raise InputError(f"Both the sample domain {domain} and --data {data} were given. Drop one.")

    from inms_apps.demo.command import Setup, run_data, run_default, run_sample

    setup = Setup(model=model, judge=judge, pool=pool, max_tokens=max_tokens, quiet=as_json)
    if domain is not None:
        shown = run_sample(domain.value, setup)
    elif data is None:
        shown = run_default(setup)
    else:
        shown = run_data(
            data,
            setup,
            grow=_GROW if grow is None else grow,
            tests=_TESTS if tests is None else tests,
            show=_SHOW if show is None else show,
        )
    if as_json:
        print_json(shown)
