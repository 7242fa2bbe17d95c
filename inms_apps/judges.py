"""What `--judge` means, for every command that takes it. It imports nothing, so that `--help` is quick."""

BUILT_IN_JUDGES = ("local", "relevance", "none")
JUDGE_TOKENS = 512
