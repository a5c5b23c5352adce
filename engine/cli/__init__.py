"""The `turncontext` command. Commands format what the library returns."""
