"""`dlbench serving`: a server, or a pool of a model's workers, under load."""
