"""How memories get into a prompt: embedders, search, recall and injection."""
