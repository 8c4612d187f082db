"""The places where ops run."""
