"""Classification heads on frozen features, in NumPy: the default method and what it is made of."""
