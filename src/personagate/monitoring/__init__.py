"""Tests a deployed agent: `watch` and `replay`."""
