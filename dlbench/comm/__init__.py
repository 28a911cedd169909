"""Communication: what moving a tensor costs."""
