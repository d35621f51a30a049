"""Files that outlive a run. Nothing here knows a model."""

from pathlib import Path

UNFINISHED: set[Path] = set()  # Files being written, for a process that must end at once to remove.
