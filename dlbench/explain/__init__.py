"""`dlbench explain`: a model's step beside the kernels that it is made of."""
