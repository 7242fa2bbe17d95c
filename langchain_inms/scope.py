"""The `inms_*` settings that apply within one call, and how a nested call overrides them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeAlias
from uuid import UUID

from inms.plugin import UNKNOWN_OWNER, RunSettings
from langchain_inms import graphs

_PREFIX = "inms_"
# The settings that say whose call it is. If one is lost, the call must share nothing with others.
OWNERS = ("tenant", "user")
# LangGraph's usual `user_id` travels with the settings under this name. It gives way to `inms_user`.
USER_ID = "<user_id>"
UNKNOWN = UNKNOWN_OWNER

# Values by the place where they were found ("metadata", "configurable" or "context") and the setting's name.
Entries: TypeAlias = dict[tuple[str, str], Any]


@dataclass(frozen=True)
class Scope:
    """The settings in force, and the config entries that they came from."""

    settings: dict[str, Any] = field(default_factory=dict)
    entries: Entries = field(default_factory=dict)

    def nested(self, entries: Entries, inherited: Entries | None = None) -> Scope:
        """Return the scope of a call within this one, whose config has these entries.

        LangChain copies an outer call's entries into the configs of inner calls. Such a copy must not undo an
        override in between, so an entry counts only if neither this scope nor `inherited` has the same one.
        """
        if not entries:
            return self
        overrides = {
            name: value
            for (place, name), value in entries.items()
            if value is not None
            and all(seen.get((place, name)) != value for seen in (self.entries, inherited or {}))
        }
        return Scope(self.settings | overrides, self.entries | entries)

    def with_defaults(self, entries: Entries) -> Scope:
        """Return this scope, with these entries filling in the settings that it lacks."""
        return Scope(Scope().nested(entries).settings | self.settings, self.entries) if entries else self

    @property
    def context_settings(self) -> dict[str, Any]:
        """The values in force of the settings that a graph's `context=` names."""
        return {name: value for name, value in self.settings.items() if ("context", name) in self.entries}

    @property
    def owners(self) -> set[str]:
        """Which of `OWNERS` a call has named."""
        return self.settings.keys() & OWNERS

    def mentions(self, owner: str) -> bool:
        """Whether a call named this owner, or said that it has none, as with `inms_tenant=None`."""
        names = {*self.settings, *(name for _, name in self.entries)}
        return owner in names or (owner == "user" and USER_ID in names)

    def with_unknown(self, owners: Iterable[str]) -> Scope:
        """Return this scope, with these owners marked as unknown."""
        return Scope(self.settings | dict.fromkeys(owners, UNKNOWN), self.entries)


def entries_in(config: Mapping[str, Any] | None) -> Entries:
    """Return a config's `inms_*` entries, from the lowest priority to the highest."""
    if not config:
        return {}
    context = graphs.runtime_context(config)
    if context is not None and not isinstance(context, Mapping):
        own = {name: getattr(context, name) for name in dir(context) if name.startswith(_PREFIX)}
        # `user_id` is the program's own, and may be a property that raises when nobody is signed in.
        with suppress(Exception):
            own["user_id"] = context.user_id  # type: ignore[attr-defined]
        context = own
    places = {
        "metadata": config.get("metadata"),
        "configurable": config.get("configurable"),
        "context": context,
    }
    entries: Entries = {}
    for place, values in places.items():
        for name, value in (values or {}).items():
            if name == "user_id" and value is not None:
                entries[place, USER_ID] = _as_user(value)
            elif isinstance(name, str) and name.startswith(_PREFIX):
                entries[place, name.removeprefix(_PREFIX)] = value
    return entries


def shared_entries(configs: list[Mapping[str, Any]]) -> Entries:
    """Return the entries for a run that has one of these configs. If they differ, its owners are unknown."""
    first, *others = [entries_in(config) for config in configs] or [{}]
    differing = {key[1] for other in others for key in first | other if first.get(key) != other.get(key)}
    if differing - {USER_ID}:
        named = {name for entries in (first, *others) for _, name in entries} & {*OWNERS, USER_ID}
        return {("configurable", name): UNKNOWN for name in {"tenant", *named}}
    return {key: value for key, value in first.items() if key[1] not in differing} | {
        ("configurable", name): UNKNOWN for name in differing
    }


def conflicts(one: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    """Return the settings by which these two calls belong to different tenants or users."""
    named = (name for name in (*OWNERS, USER_ID) if name in one and name in other)
    return [name for name in named if str(one[name]) != str(other[name])]


def without_user_id(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return only the settings that were given as `inms_*`."""
    return {name: value for name, value in settings.items() if name != USER_ID}


def run_config(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings as the pool takes them. A `user_id` that is unknown means no user."""
    user = settings.get(USER_ID, UNKNOWN)
    return ({} if user is UNKNOWN else {"user": user}) | without_user_id(settings)


def _as_user(user_id: object) -> object:
    """Programs pass `user_id` for their own purposes, so one that cannot name a user is not an error."""
    if isinstance(user_id, str | int | UUID) and not isinstance(user_id, bool):
        return _checked_user(str(user_id))
    return UNKNOWN


@lru_cache(256)
def _checked_user(name: str) -> object:
    """Cached, because one run reads its config dozens of times."""
    with suppress(ValueError):
        if "\0" not in name:
            return RunSettings(user=name).user
    return UNKNOWN
