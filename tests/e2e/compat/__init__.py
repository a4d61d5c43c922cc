"""Holds today's program to tests/compat, the record of what releases have offered and stored."""
