"""The package's foundations: errors, array conversion, credentials and optimizer options."""
