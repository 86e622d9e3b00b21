"""`@after NAME`: brings each run that ends well to the jobs that run after it, exactly once.

A run's way has three steps. Each can be repeated, so a node may die between any two.

1. The node that sends a run of a job with downstream jobs marks the run's record in history.
2. Once that record is `ok`, a node leaves a notice for each downstream job, and takes the mark off.
3. A node moves each job's notices onto its row, where `ticks/triggered.py` plans a run for each.
"""
