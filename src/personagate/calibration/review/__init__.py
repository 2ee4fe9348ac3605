"""The review page, where people label transcripts: served on loopback, or exported as one file."""
