"""Holdout custody, the leak record, and signed release evidence."""
