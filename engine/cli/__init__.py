"""The `turncontext` command line.

Each command is one module, which declares its arguments, calls the library and prints the result.
`main` picks the command, and `output` has the printing that commands share.
"""
