"""Model judges: asking them, measuring them against people's labels, and deciding how far to believe them."""
