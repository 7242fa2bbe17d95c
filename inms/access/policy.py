"""The policy: a pool's rules as one TOML file gives them."""

import os
import reprlib
import tomllib
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
)

from inms.access.rights import OPEN_TO_ALL, SpaceRules
from inms.errors import SettingsError
from inms.limits import checked_space
from inms.settings import AnySpelling, Name, Role, expanded
from inms.types import COMMON_SPACE, OPERATOR

_MAX_FILE = 1_000_000

SpaceName = Annotated[str, AfterValidator(lambda name: checked_space(name))]


def _not_a_number(value: object) -> object:
    """`expires = 30` would otherwise be read as 30 seconds after 1970 began."""
    if str(value).replace(".", "").isdigit():
        raise ValueError("write a date, such as 2031-01-31")
    return value


Moment = Annotated[
    datetime,
    BeforeValidator(_not_a_number),
    AfterValidator(lambda at: at if at.tzinfo else at.replace(tzinfo=UTC)),
]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class DomainPolicy(_Section):
    # If unset, only obvious conflicts are flagged: the same question, with short answers that differ in a number.
    one_answer: bool | None = None
    on_conflict: Annotated[Literal["flag", "newest", "review"], AnySpelling] | None = None
    same_question: float = Field(default=0.85, gt=0, le=1)
    review: bool = False

    @property
    def has_one_answer(self) -> bool:
        return self.on_conflict is not None if self.one_answer is None else self.one_answer


class AgentPolicy(_Section):
    role: Role | None = None
    reads_unreviewed: bool | None = None
    reviewer: bool = False


class SpaceDefaults(_Section):
    everyone: Annotated[Literal["none", "read", "propose", "write"], AnySpelling] | None = None
    quota: int | None = Field(default=None, ge=0, lt=2**63)
    retention_days: float | None = Field(default=None, gt=0)
    review: bool = False

    def applied_to(self, space: SpaceRules) -> SpaceRules:
        """What was left out stays as it is. A limit that is None is lifted."""
        given = self.model_dump(exclude_unset=True)
        liftable = ("quota", "retention_days")
        return space._replace(
            **{key: value for key, value in given.items() if value is not None or key in liftable}
        )


class SpacePolicy(SpaceDefaults):
    owner: Name | None = None


class GrantPolicy(_Section):
    agent: Name
    space: SpaceName
    right: Annotated[Literal["read", "propose", "write"], AnySpelling]
    expires: Moment | None = None
    label: Name | None = None


class Policy(_Section):
    max_depth: int = Field(3, ge=0)
    secrets: Annotated[Literal["reject", "redact"], AnySpelling] = "reject"
    redact_personal_data: bool = True
    public_values: list[Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]] = []
    name_model: str | None = Field(default=None, min_length=1)
    domains: dict[Name, DomainPolicy] = {}
    agents: dict[Name, AgentPolicy] = {}
    new_spaces: dict[Literal["team", "private", "task"], SpaceDefaults] = {}
    spaces: dict[SpaceName, SpacePolicy] = {}
    grants: list[GrantPolicy] = []

    def domain(self, name: str) -> DomainPolicy:
        return self.domains.get(name, _ANY_DOMAIN)

    def agent(self, name: str) -> AgentPolicy:
        return self.agents.get(name, _ANY_AGENT)

    def new_space(self, name: str, writer: str = OPERATOR) -> SpaceRules:
        if name == COMMON_SPACE:
            return OPEN_TO_ALL
        kind, _, whose = name.partition(":")
        space = SpaceRules(name, owner=whose if kind == "private" else writer)
        return next((rules.applied_to(space) for of, rules in self.new_spaces.items() if of == kind), space)

    def as_data(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True)


_ANY_DOMAIN = DomainPolicy()
_ANY_AGENT = AgentPolicy()
Section = TypeVar("Section", bound=_Section)


def read_policy(source: str | os.PathLike[str] | Mapping[str, Any]) -> Policy:
    if isinstance(source, Mapping):
        return checked(Policy, source, "the policy")
    path = expanded(source)
    try:
        if path.stat().st_size > _MAX_FILE:
            raise SettingsError(f"The policy {path} is over {_MAX_FILE:,} bytes. Check the path.")
        return checked(Policy, tomllib.loads(path.read_text("utf-8-sig")), f"the policy {path}")
    except OSError as error:
        raise SettingsError(f"The policy {path} cannot be read: {error.strerror}. Check the path.") from None
    except (UnicodeDecodeError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise SettingsError(f"The policy {path} is not TOML in UTF-8: {error}. Correct it.") from None


def checked(section: type[Section], values: Mapping[str, Any], where: str) -> Section:
    try:
        return section.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(str(part + 1 if isinstance(part, int) else part) for part in problem["loc"])
        fault = {"extra_forbidden": "is not a known key", "missing": "is missing"}.get(
            problem["type"], f"cannot be {reprlib.repr(problem['input'])}: {problem['msg'].rstrip('.')}"
        )
        raise SettingsError(f"In {where}, {key} {fault}. docs/policy.md lists the keys.") from None
