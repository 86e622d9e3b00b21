"""A Django app whose model is kept in step with its jobs."""
