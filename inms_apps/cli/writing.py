"""The commands by which an agent, or a person, adds to the pool."""

import sys
from contextlib import redirect_stdout
from typing import Annotated

from typer import Argument, Exit, Option

from inms.errors import import_extra
from inms.types import OPERATOR
from inms_apps.cli.checks import CheckOption, Share, ShareOption, check_named
from inms_apps.cli.common import JsonOption, PathOption, open_pool
from inms_apps.cli.identity import (
    AgentOption,
    CommonOption,
    DomainOption,
    JudgeOption,
    RoleOption,
    SpaceOption,
    TenantOption,
    UnreviewedOption,
    UserOption,
    judge_named,
    run_settings,
)
from inms_apps.cli.output import print_fields, print_json

_KEPT = ("accepted", "duplicate", "review")
# The first recall may have to download the embedder.
_MCP_TIMEOUT = 120


def remember(
    prompt: Annotated[str, Argument(help="The question.")],
    answer: Annotated[str, Argument(help="Its answer.")],
    agent: AgentOption = None,
    domain: DomainOption = None,
    tenant: TenantOption = None,
    user: UserOption = None,
    common: CommonOption = False,
    space: SpaceOption = None,
    role: RoleOption = None,
    confidence: Annotated[float | None, Option(min=0, max=1, help="How sure the writer is.")] = None,
    evidence: Annotated[str | None, Option(metavar="TEXT", help="What the answer rests on.")] = None,
    derived_from: Annotated[
        list[str] | None, Option(metavar="ID", help="A memory that it builds on. May be repeated.")
    ] = None,
    model: Annotated[str | None, Option(metavar="NAME", help="The model that wrote the answer.")] = None,
    judge: JudgeOption = None,
    check: CheckOption = None,
    share: ShareOption = Share.ALL,
    path: PathOption = None,
    as_json: JsonOption = False,
) -> None:
    """Put one prompt and its answer through the gate.

    With --user, only that user sees it. Exits with 1 unless the pair is accepted, known already, or held for review.
    """
    chosen = run_settings(
        {"agent": OPERATOR},
        agent=agent,
        domain=domain,
        tenant=tenant,
        common=common,
        space=space,
        role=role,
        confidence=confidence,
        evidence=evidence,
        check=check_named(check),
    )
    # INMS_COMMON yields to a tenant, as for a plugin; --common with one is a contradiction.
    writing = chosen.write_options()
    writing.update(
        {
            "common": writing["common"] or common,
            "derived_from": derived_from or (),
            "model": model,
            "user": user,
        }
    )
    # What a check prints must not mix with the verdict.
    with redirect_stdout(sys.stderr), open_pool(path, create=True, judge=judge_named(judge)) as pool:
        writer = pool.agent(**chosen.agent_options(), share=share.value)
        verdict = writer.remember(prompt, answer, **writing)
    if as_json:
        print_json(verdict)
    else:
        print_fields({name: getattr(verdict, name) for name in ("status", "id", "verification", "reason")})
    raise Exit(0 if verdict.status in _KEPT else 1)


def mcp(
    agent: AgentOption = None,
    tenant: TenantOption = None,
    user: UserOption = None,
    domain: DomainOption = None,
    reads: Annotated[
        list[str] | None,
        Option(
            metavar="DOMAIN", help="Read these domains in place of its own; '*' reads all. May be repeated."
        ),
    ] = None,
    common: CommonOption = False,
    space: SpaceOption = None,
    role: RoleOption = None,
    reads_unreviewed: UnreviewedOption = False,
    share: Annotated[
        str | None,
        Option(
            metavar="reusable|verified|all",
            help="'verified' holds each pair until something verifies it. 'all' also shares private and dated answers.",
        ),
    ] = None,
    check: CheckOption = None,
    read_only: Annotated[bool, Option("--read-only", help="Offer only recall and guidance.")] = False,
    judge: JudgeOption = None,
    path: PathOption = None,
) -> None:
    """Serve the pool to an MCP client, over stdio.

    The client acts as one agent, for one tenant, as these options say. No call of a tool can change that.
    """
    import_extra("mcp", "mcp")
    from inms_apps.mcp_server import serve

    chosen = run_settings(
        {"agent": "mcp", "timeout": _MCP_TIMEOUT},
        agent=agent,
        tenant=tenant,
        domain=domain,
        user=user,
        share=share,
        check=check_named(check),
        domains=reads or None,
        common=common,
        space=space,
        role=role,
        reads_unreviewed=reads_unreviewed,
    )
    # Once it serves, the SDK keeps stray output off the wire.
    with redirect_stdout(sys.stderr):
        pool = open_pool(path, create=not read_only, judge=judge_named(judge))
    with pool:
        serve(pool, chosen, writes=chosen.capture and not read_only)
