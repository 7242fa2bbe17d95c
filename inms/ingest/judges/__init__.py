"""The judges that score a pair, and the rubrics that an LLM judge uses."""
