"""Passes that merge several launches into one kernel."""
