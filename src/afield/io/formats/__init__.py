"""A file for each format. Each opens a `Table`, whose columns have no meaning yet."""
