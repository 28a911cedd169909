"""The machine: its facts and limits, and the interpreters and environments on it."""
