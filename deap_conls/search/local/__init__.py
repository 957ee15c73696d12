"""The local search's grammar, memory and archive. Its kernel is in `engine.local`."""
