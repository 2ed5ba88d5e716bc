"""A new domain's features to an adjusted head."""
