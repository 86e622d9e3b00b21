"""One claim for each tick: a job's row, the decisions about it, and the write that picks one winner."""
