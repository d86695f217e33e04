"""The one pass over the rows, which reduces them to small tables of cells that merge."""
