"""File formats and layouts: finding, reading and writing the arrays as users saved them."""
