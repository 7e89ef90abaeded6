"""The implementations of the API's RPCs."""
