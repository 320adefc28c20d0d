"""An app behind a URL as the candidate: its request, its reply, and the secrets that stay out of every record."""
