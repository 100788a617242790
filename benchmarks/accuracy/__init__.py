"""How often the plainest cell gives the right answer."""
