"""The web dashboard. It is internal, and so are its routes."""
