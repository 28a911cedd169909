"""One module for each kernel, named as its command. See `dlbench.specs.kernel`."""
