"""The kernel benchmarks: `dlbench micro`."""
