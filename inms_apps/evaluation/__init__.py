"""`inms eval`: what shared memory is worth on given data with a given model. Start at `experiments`."""
