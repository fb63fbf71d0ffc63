"""Microscope or files -> frames."""
