"""The gate's checks and judges."""
