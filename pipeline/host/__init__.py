"""What a machine has, what is wrong with it, and which wheel fits it."""
