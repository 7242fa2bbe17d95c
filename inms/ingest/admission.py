"""The gate's first half, on the writer's thread: rights, screening, form checks, and the pair is stored."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from inms.access.control import Guard, Permit
from inms.access.policy import Policy
from inms.errors import AccessError
from inms.ingest import junk as form
from inms.ingest import trajectories as run_gate
from inms.ingest.duplicates import Terms
from inms.ingest.judging import Judging
from inms.ingest.pending import Claim, Intake
from inms.ingest.prompt_injection import addressee
from inms.ingest.screening import Screening, SecretError
from inms.ingest.secrets import without_secrets
from inms.runtime import failures
from inms.types import COMMON, Actor, Offer, Pair, Verdict

_INSTRUCTIONS_KEPT = 16


class Admission:
    def __init__(self, intake: Intake, guard: Guard, screening: Screening, judging: Judging) -> None:
        self._intake = intake
        self._guard = guard
        self._screening = screening
        self._judging = judging
        # An agent sends the same instructions with every pair.
        self._screened_instructions = lru_cache(_INSTRUCTIONS_KEPT)(without_secrets)

    def offer(self, offered: Sequence[Pair], owner: str, offer: Offer) -> list[Pair | Verdict]:
        """Store one writer's pairs, for one domain, tenant and space.

        Each comes back as it now waits for the judge, or as its verdict.
        """
        first, rules = offered[0], self._guard.rules()
        try:
            permit = self._guard.permit(rules, first.author, first.space)
            self._check_marked(first, offer)
        except AccessError as refusal:
            failures.warn_once(f"INMS refused a write. {refusal}")
            self._intake.note_refusal(first, "access")
            return self._store([_rejected(str(refusal))] * len(offered), owner, None, offer)
        background = rules.is_background(Actor(first.author, background=first.unreviewed))
        permitted = [_under(pair, permit, rules.policy, background) for pair in offered]
        checked = [
            _rejected(fault) if fault else self._checked(pair, rules.policy)
            for pair, fault in zip(permitted, self._judging.trespasses(permitted), strict=True)
        ]
        return self._store(checked, owner, permit, offer)

    def _check_marked(self, pair: Pair, offer: Offer) -> None:
        if pair.tenant == COMMON and not offer.common and self._intake.holds_tenants(pair.domain):
            raise AccessError(unmarked(pair.domain))

    def _checked(self, pair: Pair, policy: Policy) -> Pair | Verdict:
        try:
            screened = self._screening.pair(pair, policy)
        except SecretError as refusal:
            self._intake.note_refusal(pair, "secret")
            return _rejected(str(refusal))
        fault = fault_of(screened)
        return _rejected(fault) if fault else screened

    def _store(
        self, checked: list[Pair | Verdict], owner: str, permit: Permit | None, offer: Offer
    ) -> list[Pair | Verdict]:
        sound = [pair for pair in checked if isinstance(pair, Pair)]
        if not (sound and permit):
            if offer.run and isinstance(checked[0], Verdict):
                self._intake.note_run(offer.run, checked[0])
            return checked
        space, first = permit.space, sound[0]
        terms = Terms(self._judging.gate(first.domain), space.kept_since(first.created_at), offer.from_file)
        claim = Claim(owner, self._judging.judge.rigour, terms, space.quota)
        screened = offer._replace(
            instructions=offer.instructions and self._screened_instructions(offer.instructions)
        )
        outcomes = zip(sound, self._intake.store(sound, claim, screened), strict=True)
        stored = (
            replace(pair, id=outcome) if isinstance(outcome, str) else outcome for pair, outcome in outcomes
        )
        return [next(stored) if isinstance(pair, Pair) else pair for pair in checked]


def fault_of(pair: Pair) -> str | None:
    if pair.evidence and (whom := addressee(pair.evidence)):
        return f"The evidence holds text that is addressed to {whom}."
    return form.fault(pair.prompt, pair.answer) if pair.kind == "pair" else run_gate.fault(pair)


def unmarked(domain: str) -> str:
    return (
        f"The domain {domain!r} holds tenants' pairs, and this one names no tenant, so all of them would see it. "
        "Pass tenant=, or common=True if that is meant (--tenant or --common to the command)."
    )


def _under(pair: Pair, permit: Permit, policy: Policy, background: bool) -> Pair:
    return replace(
        pair,
        grant_id=permit.grant.id if permit.grant else None,
        label=permit.grant.label if permit.grant else None,
        unreviewed=background,
        needs_review=permit.through_review or permit.space.review or policy.domain(pair.domain).review,
    )


def _rejected(reason: str) -> Verdict:
    return Verdict(status="rejected", reason=reason)
