"""Whether jobs are well: their state, their trouble, and the alerts about it."""
