"""The metrics, each declared once: its formula, what it needs, its range and its direction."""
