"""The commands' jobs, and the frame that they share with scripts."""
