"""Makes a `Pair` of what a writer passed, checking each value."""

import uuid

from inms.errors import InputError
from inms.limits import (
    checked_confidence,
    checked_ids,
    checked_name,
    checked_note,
    checked_space,
    checked_tenant,
    checked_text,
)
from inms.options import WriteOptions
from inms.retrieval.injection import without_injection
from inms.types import Pair


def new_pair(
    prompt: str,
    answer: str,
    options: WriteOptions,
    *,
    author: str,
    domain: str,
    space: str,
    created_at: float,
) -> Pair:
    """`space` is where the author writes unless `options` names another."""
    tenant, model, evidence = options.get("tenant"), options.get("model"), options.get("evidence")
    if options.get("common") and tenant is not None:
        raise InputError(f"A pair cannot be both common and for the tenant {tenant!r}. Pass one of the two.")
    premises = checked_ids(options.get("derived_from", ()), "derived_from")
    return Pair(
        id=uuid.uuid4().hex,
        # A pool that stored what it had injected would feed on itself.
        prompt=without_injection(checked_text(prompt, "prompt")),
        answer=checked_text(answer, "answer"),
        author=author,
        domain=domain,
        tenant=checked_tenant(tenant),
        created_at=created_at,
        model=None if model is None else checked_name(model, "model"),
        sources=tuple(dict.fromkeys(checked_ids(options.get("sources", ()), "sources") + premises)),
        derived_from=premises,
        space=checked_space(space if options.get("space") is None else options["space"], author),
        confidence=checked_confidence(options.get("confidence"), "confidence"),
        evidence=None if evidence is None else checked_note(evidence, "evidence").strip() or None,
    )
