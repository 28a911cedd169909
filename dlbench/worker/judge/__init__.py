"""The workers' part of `judge`: the oracle that knows the answers, and the code that is timed."""
