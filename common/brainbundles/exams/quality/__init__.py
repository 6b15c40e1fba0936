"""How far a mask can be trusted."""
