"""The clusters that a drill can run against, and how each is given a fault."""
