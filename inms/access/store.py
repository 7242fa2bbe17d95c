"""The ledger's spaces, grants and policy. Each change increments `state.rules`, so that readers reload them."""

from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import Connection, func, insert, or_, select, update

from inms.access.rights import OPEN_TO_ALL, GrantRules, SpaceRules
from inms.ledger.changes import LIVE, Change, ordered_id
from inms.ledger.database import Database, equal_to
from inms.ledger.tables import grants, instructions, pairs, spaces, state
from inms.types import COMMON_SPACE

_GRANTS = select(*(grants.c[name] for name in GrantRules._fields)).order_by(grants.c.created_at, grants.c.id)


class AccessStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def policy(self) -> dict[str, Any]:
        with self._database.read() as connection:
            return stored_policy(connection)

    def space(self, name: str) -> SpaceRules | None:
        with self._database.read() as connection:
            return stored_space(connection, name)

    def spaces(self, agent: str | None = None) -> list[SpaceRules]:
        """All of them, or those in which the agent may have a right."""
        query = select(spaces).order_by(spaces.c.name)
        if agent is not None:
            granted = spaces.c.name.in_(select(grants.c.space).where(grants.c.agent == agent))
            accessible = or_(spaces.c.owner == agent, spaces.c.everyone != "none", granted)
            query = query.where(or_(spaces.c.name == COMMON_SPACE, accessible), spaces.c.ended_at.is_(None))
        found = {row.name: SpaceRules(*row) for row in self._database.rows(query)}
        return list(({COMMON_SPACE: OPEN_TO_ALL} | found).values())

    def spaces_holding(self, ids: list[str]) -> list[SpaceRules]:
        if not ids:
            return []
        theirs = select(pairs.c.space).where(self._database.among(pairs.c.id, ids))
        return [
            SpaceRules(*row) for row in self._database.rows(select(spaces).where(spaces.c.name.in_(theirs)))
        ]

    def grants(self, **equal: str | None) -> list[GrantRules]:
        return [GrantRules(*row) for row in self._database.rows(_GRANTS.where(*equal_to(grants, equal)))]

    def size(self, space: str) -> int:
        with self._database.read() as connection:
            return space_size(connection, space)

    def instructions(self, version: str) -> str | None:
        text: str | None = self._database.value(
            select(instructions.c.text).where(instructions.c.version == version)
        )
        return text


def stored_policy(connection: Connection) -> dict[str, Any]:
    return connection.scalar(select(state.c.policy)) or {}


def stored_space(connection: Connection, name: str) -> SpaceRules | None:
    row = connection.execute(select(spaces).where(spaces.c.name == name)).one_or_none()
    if row is None:
        return OPEN_TO_ALL if name == COMMON_SPACE else None
    return SpaceRules(*row)


def space_size(connection: Connection, space: str) -> int:
    live = (pairs.c.space == space, pairs.c.status.in_(LIVE), pairs.c.kind != "step")
    return connection.execute(select(func.count()).where(*live)).scalar_one()


def memories_in(change: Change, space: str) -> list[str]:
    held = (pairs.c.space == space, pairs.c.status != "forgotten", pairs.c.kind != "step")
    return [row.id for row in change.rows(select(pairs.c.id).where(*held))]


def put_policy(change: Change, policy: dict[str, Any]) -> None:
    change.connection.execute(update(state).values(policy=policy))
    rules_changed(change, "policy set", ["policy"], policy=policy)


def put_space(change: Change, space: SpaceRules, action: str = "space set") -> None:
    row = space._asdict()
    put = change.database.insert(spaces).values(row)
    change.connection.execute(put.on_conflict_do_update(index_elements=["name"], set_=row))
    rules_changed(change, action, [row.pop("name")], **row)


def add_grant(
    change: Change,
    agent: str,
    space: str | None,
    right: str,
    expires_at: float | None,
    *,
    label: str | None = None,
    memory_ids: Sequence[str] = (),
    policy_entry: str | None = None,
) -> GrantRules:
    grant = GrantRules(
        ordered_id(), agent, space, right, label, list(memory_ids), change.actor, change.at, expires_at
    )
    change.connection.execute(insert(grants), grant._asdict() | {"policy_entry": policy_entry})
    rules_changed(
        change, "granted", [grant.id], to=agent, space=space, right=right, label=label, until=expires_at
    )
    change.note("handed over", memory_ids, to=agent, grant=grant.id)
    return grant


def revoke_grants(change: Change, *, ids: Collection[str] = (), policy_entries: Collection[str] = ()) -> None:
    named = or_(change.among(grants.c.id, ids), change.among(grants.c.policy_entry, policy_entries))
    ending = update(grants).where(named, grants.c.revoked_at.is_(None)).values(revoked_at=change.at)
    rules_changed(change, "revoked", change.connection.scalars(ending.returning(grants.c.id)).all())


def rules_changed(change: Change, action: str, subjects: Collection[str], **detail: object) -> None:
    change.connection.execute(update(state).values(rules=state.c.rules + 1))
    change.note(action, subjects, **detail)
