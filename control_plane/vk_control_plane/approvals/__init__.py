"""Requests that wait for a person."""
