"""Makes the files that `crewtrace init` writes into a project."""
