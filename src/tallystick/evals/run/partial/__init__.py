"""Runs of only some cases: which they take, and why they decide nothing."""
