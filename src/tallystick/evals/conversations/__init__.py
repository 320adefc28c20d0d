"""Makes cases from the logs of real conversations."""
