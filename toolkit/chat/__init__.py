"""The workload of `replay`: recorded conversations, sent turn by turn."""
