"""Reduced rows that are kept: what they hold, how they merge, and their file format."""
