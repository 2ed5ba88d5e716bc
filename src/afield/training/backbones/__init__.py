"""What the trainer needs of an encoder beyond its features."""
