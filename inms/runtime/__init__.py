"""What lets a pool live in another program: threads, forks, exits, model calls, logs and spans."""
