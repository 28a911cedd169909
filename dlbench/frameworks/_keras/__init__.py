"""What the back ends of Keras share. A worker is started for one of them, and imports Keras."""
