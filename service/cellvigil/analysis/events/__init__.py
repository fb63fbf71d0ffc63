"""Candidate filters and their validation."""
