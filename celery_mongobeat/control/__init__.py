"""Every change to a job. `editor.py` writes it, and the other files decide it, as functions from row to row."""
