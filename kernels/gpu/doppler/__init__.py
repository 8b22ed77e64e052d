"""DopplerKAN's kernels. `launches.py` shows their order, and `layout.py` what they pass on."""
