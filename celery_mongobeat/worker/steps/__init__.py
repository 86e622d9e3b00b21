"""Follows a run beyond its first task. `runs/workflows/` has what MongoDB knows of that."""
