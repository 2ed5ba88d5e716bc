"""Files and tables out, written whole or not at all."""
