"""A run's report as HTML, for the console and as one file. Nothing here needs the server's libraries."""

from pathlib import Path

TEMPLATES = Path(__file__).parent / "templates"
