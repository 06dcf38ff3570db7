"""Models with seeded random weights: the code behind scripts/make-model."""
