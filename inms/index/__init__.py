"""Keeps a Chroma collection in step with the ledger. No other package imports Chroma."""
