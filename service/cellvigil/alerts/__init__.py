"""Results -> alerts."""
