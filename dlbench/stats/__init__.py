"""Samples to intervals and verdicts. Pure functions."""
