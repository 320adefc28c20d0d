"""Files that people type: from bytes to text, from YAML to a tree, and from a tree to typed settings."""
