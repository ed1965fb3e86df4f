"""How the ranks share the dense part of a model. A strategy is applied to it from outside."""
