"""Write the pip index and its front page from a store's releases."""
