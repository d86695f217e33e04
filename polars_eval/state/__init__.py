"""Rows reduced to the small, mergeable state that every formula reads."""
