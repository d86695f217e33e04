"""A module for each kind of problem that the report looks for. `report/findings.py` lists them."""
