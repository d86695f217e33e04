"""The public classes. Each joins the verbs to one source, and holds their docstrings."""
