"""Functions, immutable nodes, primitive sets and their text form."""
