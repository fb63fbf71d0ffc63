"""The chain kernel and the conditional random fields built on it."""
