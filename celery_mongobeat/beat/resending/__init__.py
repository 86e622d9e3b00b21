"""With the guard: sends a run again whose message the broker lost with its data."""
