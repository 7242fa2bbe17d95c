"""Memories as the commands print them: always with their verification and their mark."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

from inms import Hit, Record
from inms_apps.cli.output import as_text, print_fields, print_table, say


def as_data(memory: Hit | Record) -> dict[str, Any]:
    return asdict(memory) | {"mark": memory.mark}


def print_records(records: Iterable[Record], *, empty: str) -> None:
    rows = (
        (
            r.id,
            r.created_at.astimezone().date(),
            r.author,
            r.domain,
            r.tenant,
            r.verification,
            r.mark,
            r.prompt,
        )
        for r in records
    )
    print_table(
        ("Id", "Date", "Author", "Domain", "Tenant", "Verification", "Mark", "Prompt"), rows, empty=empty
    )


def print_memories(memories: Sequence[Hit | Record], *, empty: str = "") -> None:
    """Each with its whole text."""
    from inms.admin import quality_score

    if not memories:
        say(empty)
    for memory in memories:
        about = {
            "author": memory.author,
            "domain": memory.domain,
            "space": memory.space,
            "verification": memory.verification,
            "score": quality_score(memory),
        }
        about |= {"similarity": memory.similarity} if isinstance(memory, Hit) else {"tenant": memory.tenant}
        print_fields(
            {
                "id": memory.id,
                "about": f"{as_text(about)}, {as_text(memory.created_at)}",
                "mark": memory.mark,
                "prompt": memory.prompt,
                "answer": memory.answer,
            }
        )
        say()


def n_memories(count: int) -> str:
    return "1 memory" if count == 1 else f"{count:,} memories"
