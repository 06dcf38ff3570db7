"""Prompt caches only save time, so these hold nothing. A Llama reuses its last prompt anyway."""


class BaseLlamaCache:
    cache_size = 0

    def __init__(self, capacity_bytes: int = 2 << 30) -> None:
        self.capacity_bytes = capacity_bytes


class LlamaRAMCache(BaseLlamaCache): ...


class LlamaDiskCache(BaseLlamaCache):
    def __init__(self, cache_dir: str = "", capacity_bytes: int = 2 << 30) -> None:
        super().__init__(capacity_bytes)


LlamaCache = LlamaRAMCache
