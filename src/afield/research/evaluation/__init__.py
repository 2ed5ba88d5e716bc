"""Protocols that score methods on domains they have not seen."""
