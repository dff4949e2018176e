"""Short cuts past the Python of public functions, for calls that recur."""
