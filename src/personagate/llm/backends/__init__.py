"""One module per model API. A backend sends one request and never retries."""
