"""What is measured of the whole image: wounds and myotubes."""
