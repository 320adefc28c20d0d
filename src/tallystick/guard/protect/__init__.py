"""The built-in rule sets, which hold the commands whose damage no undo could repair."""
