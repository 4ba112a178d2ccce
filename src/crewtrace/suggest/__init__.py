"""Rules that stored runs already obey. Miners propose them, and the rule engine decides."""
