"""Run folders: settings, weights, results and reports."""
