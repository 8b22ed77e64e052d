"""What needs no torch: configs, errors, limits, checkpoints and safe file handling."""
