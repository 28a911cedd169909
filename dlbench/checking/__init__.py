"""Decides whether an output is right, for every command. Workers load it too."""
