"""Loops over time: users' recurrent cells, and linear scans."""
