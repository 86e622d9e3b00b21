"""Every change to a job. `editor.py` writes it. Most other files decide it, as functions from row to row."""
