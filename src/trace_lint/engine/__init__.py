"""Discovery, settings, packs, execution and the cache. The engine knows no rule."""
