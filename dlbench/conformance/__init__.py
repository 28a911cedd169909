"""The tests that every framework passes: `pytest --pyargs dlbench.conformance -k NAME`."""
