"""Puts any MCP server behind the guard."""
