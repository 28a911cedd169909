from dlbench.layers import LSTM, Dense, Embedding, Model

MODEL = Model((3,), [Embedding(11, 6), LSTM(5, layers=2), Dense(11)], clip_norm=5, batch_size=4)
