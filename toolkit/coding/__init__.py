"""Code problems: prompting, extraction, the sandbox, and the audit of all three."""
