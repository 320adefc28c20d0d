"""Proof that a tool which failed sent nothing: its first connection was never made."""
