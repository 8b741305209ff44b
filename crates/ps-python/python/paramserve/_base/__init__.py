"""What the rest of the package builds on: errors, arrays, credentials and optimizer options."""
