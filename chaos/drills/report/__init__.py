"""A drill's verdict, and its forms for a terminal, a CI system and a browser."""
