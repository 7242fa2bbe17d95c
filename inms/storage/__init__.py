"""The SQL ledger, which is the truth, and the Chroma index, which can always be rebuilt from it."""
