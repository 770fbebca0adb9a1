"""Fuzzers for the parsers. test_fuzz.py runs a few cases of each, and __main__.py runs one for longer.

A fuzzer's factory takes a scratch directory and returns `run_case(rng)`. That function generates one input
from a `random.Random` and returns the name of the outcome. Any exception that it raises is a bug.
"""
