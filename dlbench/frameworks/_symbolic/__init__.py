"""What Theano and its successor PyTensor share. Each subclasses it with its own library."""
