"""The bundled demo: a rule-based agent, its server, and the two releases that are run against it."""
