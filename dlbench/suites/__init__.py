"""Suites and the original dlbench's config files, from text to a plan."""
