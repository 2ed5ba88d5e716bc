"""The methods that the two papers compare with. docs/methods.md lists our departures."""
