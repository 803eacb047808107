"""The steps that run where the wheel is built, either in a container or on the host.

This package is copied there as `pipeline_inside`, and the build's Python runs it. That may be
Python 3.10. It must import nothing from `pipeline`. It may import only itself (with relative
imports), the standard library, and the packages that `supply/build_tools.py` lists.
"""
