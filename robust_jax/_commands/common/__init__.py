"""What the commands share: their folder, their models and their data."""
