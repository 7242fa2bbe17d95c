"""`inms import`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from inms.errors import InputError
from inms_apps.cli.common import DryRunOption, JsonOption, PathOption, name_option, open_pool
from inms_apps.cli.identity import CommonOption, JudgeOption, judge_named, run_settings
from inms_apps.cli.output import print_json, say
from inms_apps.judges import BUILT_IN_JUDGES

if TYPE_CHECKING:
    from inms_apps.files.importing import Account, ExportImport, PairsImport, Writer
    from inms_apps.files.reading import Source

_AUTHOR = "import"
_COUNTED = {
    "new": "new",
    "accepted": "accepted",
    "restored": "restored",
    "review": "held for review",
    "duplicate": "already in the pool",
    "rejected": "rejected",
    "refused": "refused",
    "failed": "failed",
    "skipped": "skipped",
}


def import_file(
    file: Annotated[
        Path, Argument(metavar="FILE", help="JSONL, JSON, CSV, TSV, xlsx, or an export. - is standard input.")
    ],
    dry_run: DryRunOption = False,
    trusted: Annotated[
        bool, Option("--trusted", help="Ask no judge, and believe an export. Secrets are still screened.")
    ] = False,
    judge: JudgeOption = None,
    agent: Annotated[
        str | None, name_option(f"The author. By default each row's, or {_AUTHOR}.", "--agent", "--author")
    ] = None,
    domain: Annotated[str | None, name_option("By default each row's, or general.")] = None,
    tenant: Annotated[str | None, name_option("The tenant of the rows that name none.")] = None,
    space: Annotated[str | None, name_option("By default each row's, or common.")] = None,
    common: CommonOption = False,
    prompt_column: Annotated[str | None, name_option("The column or key that holds the prompt.")] = None,
    answer_column: Annotated[str | None, name_option("The one that holds the answer.")] = None,
    tenant_column: Annotated[str | None, name_option("By default tenant or tenant_id.")] = None,
    author_column: Annotated[str | None, name_option("By default author.")] = None,
    domain_column: Annotated[str | None, name_option("By default domain.")] = None,
    sheet: Annotated[str | None, name_option("Read this sheet only. By default every visible one.")] = None,
    encoding: Annotated[
        str | None,
        name_option("The file's encoding, such as cp1252. By default Unicode."),
    ] = None,
    path: PathOption = None,
    as_json: JsonOption = False,
) -> None:
    """Fill the pool from a file of pairs, or an export.

    Each row that is not taken is named by its line, and running it again doubles nothing. Exits with 1 if a row
    was refused or could not be judged; one that the judge rejects is no error.
    """
    from inms.admin import dry_run_importer
    from inms.settings import given, pool_settings
    from inms_apps.files.contents import ReadOptions
    from inms_apps.files.reading import Source

    if trusted and judge is not None:
        raise InputError("--trusted asks no judge, but --judge names one. Drop one of the two.")
    if common and tenant is not None:
        raise InputError("Rows cannot be both --common and for a --tenant. Drop one of the two.")
    named = {"prompt": prompt_column, "answer": answer_column, "tenant": tenant_column}
    columns = given(named | {"author": author_column, "domain": domain_column})
    writer = _writer(given({"author": agent, "domain": domain, "tenant": tenant, "space": space}), common)
    source = Source(file, ReadOptions(columns=columns, encoding=encoding, sheet=sheet))
    job = _job(source, writer, bool(columns), trusted=trusted, judge_again=judge is not None)
    told = len(job.account.notes)
    for note in job.account.notes:
        say(note, err=True)
    if dry_run:
        chosen = pool_settings(path)
        if not trusted:
            _check_judge(judge, chosen.judge)
        with dry_run_importer(chosen) as importer:
            job.run(importer)
    elif job.size or source.is_export:
        _run(job, path, "none" if trusted else judge_named(judge))
    for note in job.account.notes[told:]:
        say(note, err=True)
    _print_account(source.name, job.account, dry_run, as_json)
    if job.account.rejected_by_a_judge and not trusted:
        say("To take pairs that a judge rejected, import again with --trusted and no --judge.", err=True)
    raise Exit(1 if job.account.needs_attention else 0)


def _check_judge(named: str | None, by_default: str | None) -> None:
    """Only loading a model shows that its name is right."""
    if named is not None:
        judge_named(named)
    elif (by_default or "local").strip().casefold() not in BUILT_IN_JUDGES:
        raise InputError(
            f"INMS_JUDGE cannot be {by_default!r}. Set it to local, relevance or none, "
            "or name a model with --judge."
        )


def _writer(given: dict[str, str], common: bool) -> Writer:
    from inms_apps.files.importing import Writer

    options = {"agent" if name == "author" else name: value for name, value in given.items()}
    chosen = run_settings({"agent": _AUTHOR}, **options, common=common)
    defaults = {"author": chosen.agent, "domain": chosen.domain, "space": chosen.space}
    tenant = {"tenant": chosen.tenant} if chosen.tenant and not common else {}
    return Writer(given=given, defaults=defaults | tenant, common=chosen.common)


def _job(source: Source, writer: Writer, names_columns: bool, **choices: bool) -> PairsImport | ExportImport:
    from inms_apps.files.fields import SHAPES
    from inms_apps.files.importing import ExportImport, PairsImport

    if source.is_export:
        if writer.given or names_columns:
            raise InputError(
                f"{source.name} is an export, whose memories keep their own author, domain, tenant and space. "
                "Drop the options that name those, or columns."
            )
        return ExportImport(source.export(), **choices)
    contents = source.contents()
    if contents.unreadable and not contents.rows:
        place, reason = contents.unreadable[0]
        raise InputError(f"No row of {source.name} can be read. The first is at {place}: {reason}")
    if contents.with_attachments and not contents.rows:
        raise InputError(f"Every question in {source.name} has an image or a file, which a pool cannot hold.")
    if not contents.rows:
        raise InputError(f"{source.name} holds no pairs. Add rows with {SHAPES}, or messages.")
    return PairsImport(contents, writer, trusted=choices["trusted"])


def _run(job: PairsImport | ExportImport, path: Path | None, judge: object) -> None:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from inms.admin import PoolAdmin

    bar = Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True))
    with open_pool(path, create=True, judge=judge) as pool, bar:
        task = bar.add_task("Importing", total=job.size)
        job.run(PoolAdmin(pool).importer(), lambda count: bar.advance(task, count))


def _print_account(name: str, account: Account, dry_run: bool, as_json: bool) -> None:
    sheets = list(dict.fromkeys(row.place.sheet for row in account.not_taken))
    rows = sorted(account.not_taken, key=lambda row: (sheets.index(row.place.sheet), row.place.line))
    if as_json:
        not_taken = [row.place._asdict() | {"status": row.status, "reason": row.reason} for row in rows]
        counts = {status: account.counts[status] for status in _COUNTED}
        whole = {"file": name, "dry_run": dry_run, "rows": account.counts.total(), "counts": counts}
        print_json(whole | {"not_taken": not_taken, "notes": account.notes})
        return
    for place, status, reason in rows:
        say(f"{name}, {place}: {status}. {' '.join(reason.split())}")
    counted = ", ".join(
        f"{n:,} {words}" for status, words in _COUNTED.items() if (n := account.counts[status])
    )
    say(f"{name}: {counted or 'no memories'}." + (" This was a dry run, and nothing was written." * dry_run))
