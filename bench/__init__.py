"""Benchmarks. Contenders take turns within one run, and results are ratios between them."""
