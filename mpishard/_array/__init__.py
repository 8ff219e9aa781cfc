"""DistArray, its shard records, and the ways into and out of it."""
