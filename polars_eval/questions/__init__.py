"""The verbs apart from any data. Each says what it needs, and makes a table from states."""
