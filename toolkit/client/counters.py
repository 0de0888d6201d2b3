"""The prefix-cache counters that vLLM and SGLang publish at `/metrics`."""

import re

from .client import Client
from .endpoint import Endpoint

# Hits, then the tokens that could have been hits.
_COUNTERS = (
    ("vllm:prefix_cache_hits_total", "vllm:prefix_cache_queries_total"),
    ("sglang:cached_tokens_total", "sglang:prompt_tokens_total"),
)
_SAMPLE = re.compile(r"^([\w:]+)(?:\{.*\})? +(\d+(?:\.\d*)?(?:[eE][+-]?\d+)?)(?: +\d+)?\s*$", re.MULTILINE)


async def cache_counters(endpoint: Endpoint) -> tuple[float, float] | None:
    """Return the cached and all prompt tokens so far, over all replicas, or None if a server doesn't tell."""
    hits = tokens = 0.0
    async with Client(endpoint) as client:
        for url in endpoint.urls:
            text = await client.transport.get(url, url.removesuffix("/v1") + "/metrics") or ""
            # A counter has no sample until it first moves, so a server is known by any of its metrics.
            names = next((pair for pair in _COUNTERS if pair[0].partition(":")[0] + ":" in text), None)
            if names is None:
                return None
            samples = _SAMPLE.findall(text)
            hits += sum(float(value) for name, value in samples if name == names[0])
            tokens += sum(float(value) for name, value in samples if name == names[1])
    return hits, tokens
