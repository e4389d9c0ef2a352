"""Vitrine's benchmarks and their baselines. `make bench` runs them, and `python3 -m bench --help` lists the options."""
