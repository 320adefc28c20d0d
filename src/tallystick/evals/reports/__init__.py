"""A report in each form that people and tools read. In every one, text from users and models stays text."""
