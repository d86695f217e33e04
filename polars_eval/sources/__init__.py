"""What answers a question: a frame, or the groups of a user's own query.

A summary is a third source, and lives in `summaries`.
"""
