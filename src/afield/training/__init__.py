"""The one trainer, which runs every method on cached features or through an encoder."""
