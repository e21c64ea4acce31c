"""Fault runs: load on a real fleet while things break, and a check of what the callers heard."""
