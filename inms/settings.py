"""Every setting, with its default. Arguments win over `INMS_*` variables."""

import difflib
import os
import reprlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    TypeAdapter,
    ValidationError,
)
from pydantic_settings import BaseSettings, EnvSettingsSource
from pydantic_settings import SettingsError as UnreadableVariable

from inms.access.rights import checked_space
from inms.errors import SettingsError
from inms.limits import MAX_K, MAX_NAME_CHARS, MAX_NOTE_CHARS, MAX_TEXT_CHARS
from inms.provenance import Discount, Filter
from inms.runtime.failures import warn_once

_PREFIX = "INMS_"

Name = Annotated[str, Field(max_length=MAX_NAME_CHARS, pattern=r"\S")]
Seconds = Annotated[float, Field(gt=0, le=86_400)]
Threshold = Annotated[float, Field(ge=0, le=100)]
Share = Annotated[float, Field(ge=0, le=1)]
# For a choice among words: "User-facing" is "user_facing".
AnySpelling = BeforeValidator(
    lambda word: "_".join(word.casefold().replace("-", " ").split()) if isinstance(word, str) else word
)
Role = Annotated[Literal["user_facing", "background"], AnySpelling]
_ROLE = TypeAdapter[str](Role)


def _named_rightly(space: str) -> str:
    """Whose "private" it is shows only when the agent acts."""
    checked_space(space, "agent")
    return space


def _id_as_text(value: object) -> object:
    """Tenants are often a database's keys."""
    return str(value) if type(value).__name__ in ("int", "UUID") else value


class PoolSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    path: Path | None = None
    ledger_url: SecretStr | None = None
    chroma_url: str | None = None
    chroma_token: SecretStr | None = None
    chroma_ca_file: Path | None = None
    chroma_collection: str = Field("inms", pattern=r"^[a-zA-Z0-9][\w.-]{1,126}[a-zA-Z0-9]$")
    chroma_tenant: str | None = None
    chroma_database: str | None = None
    storage_timeout: Seconds = 30
    exact_search_rows: int = Field(20_000, ge=0)

    policy: Path | dict[str, Any] | None = None

    # Text when they come from a variable; as arguments they may be models.
    embedder: str | None = None
    judge: str | None = None

    threshold: Threshold = 50
    thresholds: dict[str, Threshold] = {}
    rubrics: dict[str, str | dict[str, Any]] = {}
    judge_timeout: Seconds = 120
    judge_workers: int = Field(2, ge=1, le=64)
    judge_calls_per_day: int | None = Field(None, ge=0)
    sample_rate: float = Field(1, ge=0, le=1)
    max_backlog: int = Field(10_000, ge=1)

    learn: bool = True
    labeller: Literal["similarity", "llm"] = "similarity"
    holdout: float = Field(0, ge=0, le=0.5)

    monitor_text: bool = False


class RunSettings(BaseModel):
    """What a plugin may set for each run."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    agent: Name = "agent"
    domain: Name = "general"
    domains: tuple[Name, ...] | Literal["*"] | None = None
    tenant: Annotated[Name | None, BeforeValidator(_id_as_text)] = None
    common: bool = False
    space: Annotated[Name, AfterValidator(_named_rightly)] = "common"
    role: Role = "user_facing"
    reads_unreviewed: bool = False
    instructions: str | None = Field(None, max_length=MAX_TEXT_CHARS)
    confidence: Share | None = None
    evidence: str | None = Field(None, max_length=MAX_NOTE_CHARS)
    only: Filter | None = None
    exclude: Filter | None = None
    discount: Discount | None = None
    min_confidence: Share | None = None
    k: int = Field(3, ge=0, le=MAX_K)
    form: Literal["auto", "turns", "block"] = "auto"
    token_budget: int = Field(2_000, ge=0)
    capture: bool = True
    trajectories: bool = False
    planner: Literal["rule", "llm", "always"] = "rule"
    first_turn_only: bool = False
    timeout: Seconds = 5
    strict: bool = False

    def of_an_agent(self) -> dict[str, Any]:
        """As arguments of `SharedMemory.agent`."""
        names = ("domain", "space", "role", "reads_unreviewed", "instructions")
        return {"name": self.agent} | {name: getattr(self, name) for name in names}

    def of_a_read(self) -> dict[str, Any]:
        """As arguments of `Agent.recall`."""
        names = ("tenant", "domains", "only", "exclude", "discount", "min_confidence")
        return {name: getattr(self, name) for name in names}

    def of_a_write(self) -> dict[str, Any]:
        """As arguments of `Agent.remember`."""
        marks = {"confidence": self.confidence, "evidence": self.evidence}
        return marks | {"tenant": self.tenant, "common": self.common and self.tenant is None}


Settings = TypeVar("Settings", PoolSettings, RunSettings)


def is_background(role: object) -> bool:
    try:
        return _ROLE.validate_python(role) == "background"
    except ValidationError:
        raise SettingsError(
            f"role cannot be {reprlib.repr(role)}. Pass 'user_facing' or 'background'."
        ) from None


def expanded(path: str | os.PathLike[str]) -> Path:
    """`Path.expanduser` raises on "~name" where there is no such user. A shell leaves it as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def given(values: Mapping[str, Any]) -> dict[str, Any]:
    """None means "not set here"."""
    return {name: value for name, value in values.items() if value is not None}


def from_environment(kind: type[Settings]) -> dict[str, Any]:
    """The values that `INMS_*` variables give to these settings, not yet checked."""
    known = [_PREFIX + name.upper() for name in (*PoolSettings.model_fields, *RunSettings.model_fields)]
    for variable in os.environ:
        # Only a warning: other software sets variables under a service's name too.
        if variable.startswith(_PREFIX) and variable not in known:
            warn_once(f"The variable {variable} is not a setting, and is ignored. {_hint(variable, known)}")
    variables = type("Variables", (kind, BaseSettings), {"__module__": __name__})
    try:
        return EnvSettingsSource(variables, env_prefix=_PREFIX, env_ignore_empty=True)()
    except UnreadableVariable as error:
        raise SettingsError(
            f'An {_PREFIX}* variable is not valid JSON ({error}). Write it like {{"plans": 60}}.'
        ) from error


def checked(kind: type[Settings], *layers: Mapping[str, Any]) -> Settings:
    """Merge the layers, the first winning, and check the result."""
    merged: dict[str, Any] = {}
    for layer in reversed(layers):
        check_names(kind, layer)
        merged |= given(layer)
    try:
        return kind.model_validate(merged)
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        raise SettingsError(
            f"The setting {name} cannot be {reprlib.repr(problem['input'])}: {problem['msg']}. "
            f"Correct the argument, or the variable {_PREFIX}{name.upper()}."
        ) from None


def of_a_pool(path: object, options: Mapping[str, Any] | None = None) -> PoolSettings:
    return checked(PoolSettings, {**(options or {}), "path": path}, from_environment(PoolSettings))


def check_names(kind: type[Settings], names: Collection[str]) -> None:
    for name in names:
        if name not in kind.model_fields:
            raise SettingsError(f"There is no setting {name!r}. {_hint(name, kind.model_fields)}")


def _hint(name: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(name, known, n=1, cutoff=0.7)
    return f"Did you mean {close[0]!r}?" if close else f"The settings are: {', '.join(known)}."
