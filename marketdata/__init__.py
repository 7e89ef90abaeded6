"""Public books, and the two feeds that are made from them. Internal."""
