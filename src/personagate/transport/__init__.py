"""The HTTP client and server, concurrency limits and service health."""
