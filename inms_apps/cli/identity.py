"""The options of the commands that act as an agent. What they leave out comes from `INMS_*`, as for a plugin."""

from __future__ import annotations

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from inms_apps.judges import BUILT_IN_JUDGES, JUDGE_TOKENS

if TYPE_CHECKING:
    from inms import Agent, SharedMemory
    from inms.settings import RunSettings


class Role(StrEnum):
    USER_FACING = "user_facing"
    BACKGROUND = "background"


AgentOption = Annotated[str | None, Option(metavar="NAME", help="Act as this agent. By default INMS_AGENT.")]
DomainOption = Annotated[str | None, Option(metavar="NAME", help="By default INMS_DOMAIN, or general.")]
TenantOption = Annotated[
    str | None, Option(metavar="NAME", help="Act for this tenant. By default INMS_TENANT, or none.")
]
UserOption = Annotated[
    str | None, Option(metavar="NAME", help="Act for this end user. By default INMS_USER, or none.")
]
SpaceOption = Annotated[
    str | None, Option(metavar="NAME", help="Where to write: common, private, team:NAME or task:NAME.")
]
RoleOption = Annotated[
    Role | None,
    Option(case_sensitive=False, help="User-facing agents read a background one's work once it is reviewed."),
]
CommonOption = Annotated[
    bool, Option("--common", help="Write for everyone in a domain that holds tenants' memories.")
]
UnreviewedOption = Annotated[
    bool, Option("--reads-unreviewed", help="Also read background work that nobody has reviewed.")
]
JudgeOption = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="local, relevance, none, a Hugging Face model, provider:model, or an OpenAI-compatible URL#model. "
        "By default INMS_JUDGE, or local.",
    ),
]


def run_settings(defaults: dict[str, Any], **options: Any) -> RunSettings:
    """An option wins over a variable, and that over `defaults`. A flag that is off was not given."""
    from inms import settings

    given = {name: str(value) if isinstance(value, Role) else value for name, value in options.items()}
    given = {name: value for name, value in given.items() if value is not False}
    kind = settings.RunSettings
    return settings.checked(kind, given, settings.from_environment(kind), defaults)


def agent_of(pool: SharedMemory, chosen: RunSettings) -> Agent:
    return pool.agent(**chosen.agent_options())


def judge_named(name: str | None) -> object:
    if name is None or name.strip().casefold() in BUILT_IN_JUDGES:
        return name
    from inms_apps.models import load_chat_model

    return load_chat_model(name, max_tokens=JUDGE_TOKENS)
