"""Trials, their reader, and tasks."""
