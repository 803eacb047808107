"""`pipeline doctor`: facts about a machine, then pure checks of them."""
