"""Whether the distribution of a column has moved since a reference. It needs no task."""
