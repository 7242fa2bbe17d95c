"""Text utilities that several features share: words, tokens, comparison, and the parts of a reply."""
