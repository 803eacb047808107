"""Write the pip indexes and the front page for a store's releases.

`command.py` runs `pipeline index`. To show a new fact about a wheel on the front page, add it in
`page_facts.py`.
"""
