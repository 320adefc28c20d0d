"""Agents under trial: where the guard and the release gate meet."""
