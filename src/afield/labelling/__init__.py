"""The labelling page: a local web page that asks for labels and saves them in a plain table."""
