"""The families of counts and categories."""
