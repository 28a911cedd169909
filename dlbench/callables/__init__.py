"""`dlbench.measure` and `dlbench.compare`: any callables, in the caller's own process."""
