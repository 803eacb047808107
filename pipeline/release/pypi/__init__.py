"""Send the files that a recipe chooses to PyPI, after checking that PyPI will take them."""
