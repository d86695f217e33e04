"""State that is kept: merged, stored, and gathered over files."""
