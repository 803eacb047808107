"""One module per command: parse, call, print. The only place that prints or exits."""
