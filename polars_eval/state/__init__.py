"""What formulas read: a task's reduced rows, as arrays with an entry for each segment.

`needs` says what a result can ask of the rows, and `columns` names where it is then stored.
"""
