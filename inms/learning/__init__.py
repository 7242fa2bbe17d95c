"""The ranker that learns. Pure computation: `inms.training` feeds it and stores what it learns."""
