"""Asks a released candidate again, and suspends the release if it has got worse."""
