"""Result tables, each built from a state."""
