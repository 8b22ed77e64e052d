"""What a sample of a file says about it, and what every command refuses."""
