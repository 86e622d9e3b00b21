"""Pools: at most so many runs of a group of jobs are queued or running at once."""
