"""What a user could run instead of a command. Each imports only what it needs."""
