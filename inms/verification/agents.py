"""Feedback and corrections from an agent, which reach no further than the agent's own writes could."""

from dataclasses import dataclass, replace

from inms.access.audiences import EVERYONE
from inms.access.control import AccessControl
from inms.access.rights import Actor
from inms.access.scope import Scope
from inms.errors import InputError
from inms.ledger.records import RecordReader
from inms.limits import checked_name
from inms.protocols import Clock
from inms.types import NO_TENANT, Submission, Verdict
from inms.verification.corrections import Corrections
from inms.verification.feedback import Feedback
from inms.verification.targets import Target, Targets


@dataclass(eq=False)
class AgentFeedback:
    _access: AccessControl
    _records: RecordReader
    _targets: Targets
    _feedback: Feedback
    _corrections: Corrections
    _clock: Clock

    def give(self, actor: Actor, scope: Scope, id: str, good: bool) -> None:
        target, rules = self._readable(actor, scope, id), self._access.rules()
        assert target.pair is not None
        pair = target.pair
        permission = rules.permission(actor.name, pair.space, self._clock())
        needs_review = (
            permission is None
            or permission.through_review
            or permission.space.review
            or rules.policy.domain(pair.domain).review
            or rules.is_background(actor)
        )
        praises_itself = good and pair.author == actor.name
        decisive = pair.tenant == scope.tenant and not needs_review and not praises_itself
        self._feedback.give(target, good, actor.name, decisive=decisive)

    def correct(self, actor: Actor, scope: Scope, id: str, answer: str) -> Verdict:
        target = self._readable(actor, scope, id)
        draft = self._corrections.draft(target, answer, None, actor.name)
        if isinstance(draft, Verdict):
            return draft
        correction = replace(draft, tenant=scope.tenant, unreviewed=actor.background)
        return self._corrections.offer(target, correction, Submission(common=scope.tenant == NO_TENANT))

    def _readable(self, actor: Actor, scope: Scope, id: str) -> Target:
        """A memory that feedback has withdrawn still counts, so that it can be corrected afterwards."""
        record = self._records.record(checked_name(id, "id"))
        is_withdrawn = (
            record is not None
            and self._records.values("refuted", [id])[id]
            and record.status == "rejected"
            and record.space in scope.spaces
            and (record.tenant or NO_TENANT) in (NO_TENANT, scope.tenant)
            and record.audience in (EVERYONE, *scope.audiences)
        )
        if not (is_withdrawn or self._access.read([id], scope)):
            # One message for both, so that it does not tell what another tenant has.
            raise InputError(f"There is no memory {id!r} that {actor.name!r} may read. Pass the id of a hit.")
        return self._targets.find(id)
