"""One start for each tick: start marks, leases, outcomes and history."""
