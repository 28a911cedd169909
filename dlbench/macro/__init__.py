"""Whole models: their step, and their training on data."""
