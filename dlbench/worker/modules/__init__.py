"""Users' models in a worker: their sources, their inputs, their reference and their export.

A module here imports a framework or a library only if it is about that one.
"""
