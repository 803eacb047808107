"""Tables and rules about archs, GPUs, drivers, toolkits and torch. This package does no I/O."""
