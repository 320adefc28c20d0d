"""The web console, and the HTTP endpoints that agents on other hosts use."""
