"""`inms export`."""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from inms.errors import InputError
from inms_apps.cli.common import JsonOption, PathOption, name_option
from inms_apps.cli.memories import n_memories
from inms_apps.cli.output import report, say

_LEFT_OUT = {
    "tenants": "Tenants' pairs left out: {:,}. --tenant NAME takes one tenant's, and --mix takes all.",
    "spaces": "Pairs outside the common space left out: {:,}. --space NAME takes one space's, and --mix takes all.",
    "unreviewed": "Pairs left out as background work that nobody has reviewed: {:,}.",
    "limited": "Pairs left out as private, tied to documents or expiring, which only --format inms holds: {:,}.",
    "trajectories": "Trajectories left out, which only --format inms holds: {:,}.",
}


class Form(StrEnum):
    INMS = "inms"
    CHAT = "chat"
    CSV = "csv"


def export(
    file: Annotated[Path | None, Argument(metavar="FILE", help="By default standard output.")] = None,
    form: Annotated[
        Form | None,
        Option(
            "--format",
            case_sensitive=False,
            help="inms imports back whole, chat is for fine-tuning, csv for spreadsheets. "
            "By default inms, or csv for a .csv file.",
        ),
    ] = None,
    tenant: Annotated[str | None, name_option("Only this tenant's.")] = None,
    domain: Annotated[str | None, name_option("Only this domain's.")] = None,
    author: Annotated[str | None, name_option("Only this agent's.")] = None,
    space: Annotated[str | None, name_option("Only this space's.")] = None,
    mix: Annotated[
        bool, Option("--mix", help="Let a chat file hold all tenants and spaces together.")
    ] = False,
    force: Annotated[bool, Option("--force", help="Replace FILE if it exists.")] = False,
    path: PathOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write the pool to a file: whole, as chats, or as CSV.

    chat and csv hold the accepted pairs. chat leaves out tenants' pairs and closed spaces unless told otherwise.
    """
    from inms.admin import Selection, open_snapshot
    from inms.limits import checked_space
    from inms_apps.files.exporting import WRITERS, destination

    file = None if str(file) == "-" else file
    if as_json and file is None:
        raise InputError("--json reports on a file that was written. Name a FILE, or drop --json.")
    form = _form(file, form)
    space = None if space is None else checked_space(space)
    selection = Selection(tenant, domain, author, space, form != Form.INMS, form == Form.CHAT, mix)
    with open_snapshot(path, selection) as snapshot, destination(file, overwrite=force) as text:
        WRITERS[form](snapshot, text)
    for cause, count in snapshot.left_out.items():
        say(_LEFT_OUT[cause].format(count), err=True)
    if file is not None:
        result = {"file": file, "format": form, "memories": len(snapshot.ids), "left_out": snapshot.left_out}
        report(as_json, result, f"Wrote {n_memories(len(snapshot.ids))} to {file}.")


def _form(file: Path | None, form: Form | None) -> Form:
    suffix = file.suffix.lower() if file else ""
    if suffix in (".xlsx", ".xls", ".tsv"):
        raise InputError(f"An export cannot be a {suffix} file. Name it .csv, which spreadsheets open.")
    return form or (Form.CSV if suffix == ".csv" else Form.INMS)
