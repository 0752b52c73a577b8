"""The ways to run a network. `table` lists them."""
