"""Support for running inside the user's program: threads, forks, exits, model calls, logs and spans."""
