"""Reads the entries of other schedulers, for the command `import` and for the first start of a node."""
