"""Turn a recipe into jobs, and say what their wheels must contain. This package does no I/O."""
