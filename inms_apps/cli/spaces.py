"""`inms spaces`."""

from collections.abc import Iterable
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from inms import InputError
from inms.types import OPERATOR
from inms_apps.cli.common import ByOption, JsonOption, PathOption, SpaceName, open_pool
from inms_apps.cli.memories import n_memories
from inms_apps.cli.output import print_json, print_table, report

if TYPE_CHECKING:
    from inms.types import Space

spaces = Typer(help="Set owners, quotas and retention; end a task.", no_args_is_help=True)


class Everyone(StrEnum):
    NONE = "none"
    READ = "read"
    PROPOSE = "propose"
    WRITE = "write"


@spaces.command("list")
def list_spaces(path: PathOption = None, as_json: JsonOption = False) -> None:
    """List the spaces, and how full they are."""
    with open_pool(path) as pool:
        found = pool.access.spaces()
    if as_json:
        print_json(found)
    else:
        _print_spaces(found)


@spaces.command("set")
def set_space(
    name: SpaceName,
    owner: Annotated[str | None, Option(metavar="AGENT", help="Who answers for it.")] = None,
    everyone: Annotated[
        Everyone | None, Option(case_sensitive=False, help="The right of agents with no grant.")
    ] = None,
    quota: Annotated[str | None, Option(metavar="N|none", help="The most memories that it holds.")] = None,
    retention_days: Annotated[
        str | None, Option(metavar="DAYS|none", help="How long a memory is kept.")
    ] = None,
    review: Annotated[
        bool | None, Option("--review/--no-review", help="Hold every write for review.")
    ] = None,
    by: ByOption = OPERATOR,
    path: PathOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make a space, or change what you name of one."""
    given = {"owner": owner, "everyone": everyone and everyone.value, "review": review}
    changes: dict[str, Any] = {option: value for option, value in given.items() if value is not None}
    if quota is not None:
        changes["quota"] = _limit(quota, "--quota", int)
    if retention_days is not None:
        changes["retention_days"] = _limit(retention_days, "--retention-days", float)
    with open_pool(path) as pool:
        space = pool.access.set_space(name, by=by, **changes)
    if as_json:
        print_json(space)
    else:
        _print_spaces([space])


@spaces.command()
def end_task(
    name: Annotated[str, Argument(metavar="task", help="Such as task:42, or just 42.")],
    by: ByOption = OPERATOR,
    path: PathOption = None,
    as_json: JsonOption = False,
) -> None:
    """End a task, and collect the memories in its space."""
    space = name if ":" in name else f"task:{name}"
    with open_pool(path) as pool:
        count = pool.access.end_task(space, by=by)
    report(as_json, {"collected": count}, f"Ended {space}, and collected {n_memories(count)}.")


def _limit(text: str, option: str, number: type[int] | type[float]) -> float | None:
    if text.strip().casefold() == "none":
        return None
    try:
        return number(text)
    except ValueError:
        raise InputError(f"{option} cannot be {text!r}. Give a number such as 30, or none.") from None


def _print_spaces(found: Iterable["Space"]) -> None:
    columns = "Space", "Owner", "Everyone", "Memories", "Quota", "Days kept", "Review", "Ended"
    rows = (
        (s.name, s.owner, s.everyone, s.memories, s.quota, s.retention_days, s.review, s.ended_at)
        for s in found
    )
    print_table(columns, rows, empty="There are no spaces.")
