def places(data, keys=()):
    """The keys of every value below the top."""
    for key, item in data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ():
        yield (*keys, key)
        yield from places(item, (*keys, key))
