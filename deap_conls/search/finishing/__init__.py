"""From a branch's pool to the result. `steps.py` has the order."""
