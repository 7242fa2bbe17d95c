"""How people correct the pool: review, conflicts, retraction, pruning, erasure and the audit trail."""
