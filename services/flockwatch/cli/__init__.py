"""The flockwatch command."""
