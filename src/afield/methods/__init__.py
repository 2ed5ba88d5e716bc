"""Features, labels and domains to a head."""
