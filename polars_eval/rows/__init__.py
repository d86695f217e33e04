"""A task's columns as clean Polars expressions, with the guards on their values.

There is a class for each kind of task. Losses are written over these classes.
"""
