"""Files that outlive a run. Nothing here knows a model."""
