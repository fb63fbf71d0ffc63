"""Camera pixels -> images that are comparable across microscopes and over time."""
