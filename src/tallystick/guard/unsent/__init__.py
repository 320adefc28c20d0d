"""Proof that a tool which failed applied nothing: its first step never connected, or was SQL that did not run."""
