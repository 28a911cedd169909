"""The process around one framework. All of it runs on Python 3.6, with NumPy alone."""
