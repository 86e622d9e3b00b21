"""The beat side: the scheduler and its loop."""
