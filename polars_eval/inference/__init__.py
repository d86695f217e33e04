"""How uncertain an estimate is: intervals, tests and the bootstrap."""
