"""Source, toolkit, engines, hooks, compile cache, repair and wheel tests."""
