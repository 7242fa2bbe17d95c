"""Finds personal details in text, and redacts e-mail addresses and card numbers."""

from inms.ingest.personal_data.details import Detail, find_details
from inms.ingest.personal_data.redaction import redact_around, without_personal_data

__all__ = ["Detail", "find_details", "redact_around", "without_personal_data"]
