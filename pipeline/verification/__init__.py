"""Run `pipeline verify`: find the wheels and releases that the user named, and check them."""
