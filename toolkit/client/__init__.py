"""Talking to OpenAI-compatible servers: endpoints, conditions, dialects, retries, rate limits, replicas and Ray."""
