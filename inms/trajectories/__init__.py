"""Shared steps: recording a run's tool calls, and choosing guidance from other runs."""
