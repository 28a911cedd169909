"""What the runtimes that take ONNX files share.

The `onnx` package is imported late. A worker that times a user's model does without it, since it
would count into that row's memory.
"""
