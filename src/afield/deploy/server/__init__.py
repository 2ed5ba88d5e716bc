"""The HTTP server. `running.serve` starts it; all but `limits` need the extra `serve`."""
