"""What the pool learns from accepted pairs and feedback: the ranker, trust in authors, and lift."""
