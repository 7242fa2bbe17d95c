"""The sample agents of `inms demo`. Start at `command.py`."""
