"""What every replica does with a committed entry."""
