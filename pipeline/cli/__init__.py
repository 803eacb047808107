"""One module for each command. It declares the flags, calls one function, and prints the result.

No other package prints or exits.
"""
