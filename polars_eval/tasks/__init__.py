"""The three tasks and their verbs, on frames and as expressions."""
