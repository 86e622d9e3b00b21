"""The worker side: the lease and the guard."""
