"""The metric declarations, a file per family."""
