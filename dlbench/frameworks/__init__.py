"""How each framework runs a spec. One folder a framework, named as on the command line:

- `__init__.py` defines `FRAMEWORK`, and imports nothing of the framework;
- `backend.py` defines `BACKEND`, which places tensors, builds the timed call and waits for it;
- `kernels.py` has one function for each kernel, which returns its `Route`;
- `model.py` defines `MODEL`, which builds a network from the framework's own layers.
"""
