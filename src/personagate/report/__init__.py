"""Render results: terminal text, Markdown, JUnit XML, GitHub annotations and the HTML report."""
