"""One function or coroutine per operation. Every interface calls these."""
