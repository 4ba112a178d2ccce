"""What `crewtrace init` writes into a project."""
