"""The user's own code on shards."""
