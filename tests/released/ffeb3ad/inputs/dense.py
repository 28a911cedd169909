from dlbench.layers import Dense, Flatten, Model, Tanh

MODEL = Model((2, 3, 3), [Flatten(), Dense(5), Tanh(), Dense(3)], batch_size=4)
