"""`inms policy`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Typer

from inms.types import OPERATOR
from inms_apps.cli.common import ByOption, JsonOption, PathOption, open_pool
from inms_apps.cli.output import print_json, report, say

policy = Typer(help="Keep spaces, grants and rules in one TOML file.", no_args_is_help=True)


@policy.command("show")
def show_policy(path: PathOption = None, as_json: JsonOption = False) -> None:
    """Print the policy in force, as TOML that `apply` takes."""
    import tomli_w

    with open_pool(path) as pool:
        stored = pool.access.policy()
    if as_json:
        print_json(stored)
    else:
        say(tomli_w.dumps(stored).rstrip() or "# No policy is set.")


@policy.command()
def apply(
    file: Annotated[Path, Argument(help="The policy, as TOML.")],
    by: ByOption = OPERATOR,
    path: PathOption = None,
    as_json: JsonOption = False,
) -> None:
    """Put a policy in force, in place of the last."""
    with open_pool(path) as pool:
        changed = pool.access.apply_policy(file, by=by)
    report(
        as_json, {"changed": changed}, "The policy is in force." if changed else "It was in force already."
    )
