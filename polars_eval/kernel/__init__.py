"""Array arithmetic by segment, and the exact sort behind every ranking result.

It is plain NumPy, and knows nothing of tasks or metrics.
"""
