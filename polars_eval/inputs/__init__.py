"""What the user passes in: arguments, columns, labels, segments and thresholds.

Each rule on them is written here once, with the error that explains it.
"""
