"""Virtual cultures and the virtual microscope."""
