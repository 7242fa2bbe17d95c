"""How a pair gets into the pool: screening, duplicates, judges, and the worker that runs them."""
