"""Private model servers on this machine."""
