"""The right answer: seeded inputs, and the judgement of outputs against float64."""
