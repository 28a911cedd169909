"""Rows to text. Pure functions."""
