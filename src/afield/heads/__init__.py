"""What a method leaves behind, in NumPy alone: heads, the layers below them, and early exits."""
