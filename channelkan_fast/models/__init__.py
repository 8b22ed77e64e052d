"""The torch modules: one file for each family, and the layers."""
