"""The steps that run where the wheel is built, be that a container or this machine.

This package is copied there and run by the build's own Python, 3.10 or newer. It imports
nothing from `pipeline`: only itself (relatively), the standard library and `build.kit`'s packages.
"""
