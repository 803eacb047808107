"""Work out what a CMake project would build, without running CMake or any of the project's code."""
