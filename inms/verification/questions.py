"""Keeps the question of a run whose answer was unusable, such as a refusal, so that it can be corrected later."""

from dataclasses import dataclass, replace
from functools import partial

from sqlalchemy import select

from inms.access.audiences import NOBODY
from inms.access.control import AccessControl
from inms.errors import AccessError
from inms.ingest.admission import missing_tenant
from inms.ingest.form_checks import injection_target
from inms.ingest.pending import PendingStore
from inms.ingest.screening import Screening, SecretError
from inms.ingest.sharing import reviewed
from inms.ledger.changes import Changes
from inms.ledger.tables import pairs, runs
from inms.types import QUESTION, Pair, Submission


@dataclass(eq=False)
class Questions:
    _changes: Changes
    _access: AccessControl
    _screening: Screening
    _pending: PendingStore

    def keep(self, asked: Pair, submission: Submission) -> None:
        """It is never shown, and is stored only if a pair with this question could have been."""
        rules = self._access.rules()
        if missing_tenant(asked, submission, self._pending.has_tenants) or injection_target(asked.prompt):
            return
        try:
            self._access.permission(rules, asked.author, asked.space)
            asked = self._screening.pair(asked, rules.policy)
        except (AccessError, SecretError):
            return
        asked = reviewed(asked, (), partial(self._screening.find_personal_details, policy=rules.policy))
        if asked.audience == NOBODY:
            return
        row = vars(replace(asked, kind=QUESTION)) | {
            "status": "skipped",
            "fingerprint": asked.id,
            "judge_strength": 0,
        }
        with self._changes.by(asked.author) as change:
            # Its user or tenant may have been forgotten meanwhile.
            if change.rows(select(runs.c.id).where(runs.c.id == asked.run_id)):
                change.connection.execute(pairs.insert(), row)
