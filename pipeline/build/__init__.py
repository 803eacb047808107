"""Build, repair, check and test wheels. The commands start in `build` and `test`."""
