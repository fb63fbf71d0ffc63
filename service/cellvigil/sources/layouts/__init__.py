"""The ways in which images lie on disk. Each lists what is there; `sources.gathering` makes frames of it."""
