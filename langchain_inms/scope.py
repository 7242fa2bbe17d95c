"""The `inms_*` settings that apply within one call, and how a nested call overrides them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from inms.plugin import UNKNOWN_TENANT
from langchain_inms import graphs

_PREFIX = "inms_"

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
        overrides = {
            name: value
            for (place, name), value in entries.items()
            if value is not None
            and all(seen.get((place, name)) != value for seen in (self.entries, inherited or {}))
        }
        return Scope(self.settings | overrides, self.entries | entries)

    def with_defaults(self, entries: Entries) -> Scope:
        """Return this scope, with these entries filling in the settings that it lacks."""
        return Scope(Scope().nested(entries).settings | self.settings, self.entries)

    @property
    def context_settings(self) -> dict[str, Any]:
        """The values in force of the settings that a graph's `context=` names."""
        return {name: value for name, value in self.settings.items() if ("context", name) in self.entries}

    @property
    def mentions_tenant(self) -> bool:
        """Whether a call named a tenant, or said with `inms_tenant=None` that it has none."""
        return "tenant" in self.settings or any(name == "tenant" for _, name in self.entries)


def entries_in(config: Mapping[str, Any] | None) -> Entries:
    """Return a config's `inms_*` entries, from the lowest priority to the highest."""
    if not config:
        return {}
    context = graphs.runtime_context(config)
    if context is not None and not isinstance(context, Mapping):
        context = {name: getattr(context, name) for name in dir(context) if name.startswith(_PREFIX)}
    places = {
        "metadata": config.get("metadata"),
        "configurable": config.get("configurable"),
        "context": context,
    }
    return {
        (place, name.removeprefix(_PREFIX)): values[name]
        for place, values in places.items()
        if values
        for name in values
        if isinstance(name, str) and name.startswith(_PREFIX)
    }


def shared_entries(configs: list[Mapping[str, Any]]) -> Entries:
    """Return the entries for a run that has one of these configs. If they differ, its tenant is unknown."""
    first, *others = [entries_in(config) for config in configs] or [{}]
    if all(other == first for other in others):
        return first
    return {("configurable", "tenant"): UNKNOWN_TENANT}
