"""Benchmarks beside the fastest peers. `python -m bench --help` lists the options."""
