"""Copies of a project's files from before and after each command, what it changed, and how that is put back."""
