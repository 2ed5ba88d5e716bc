"""Whether a model can be trusted on a new domain: diagnostics, plots and the HTML page."""
