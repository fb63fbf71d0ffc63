"""Association and lineage."""
