"""The life of an order: entry, amendment, fills and cancellation."""
