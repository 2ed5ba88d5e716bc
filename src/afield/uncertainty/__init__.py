"""Which answers to trust: unknown rows, expected accuracy, thresholds and class shares."""
