"""What a call reaches, the commands that it runs and the paths that it touches, and the rules about them."""
