"""The paper's study, redone on simulated users: `python -m bench.study`."""
