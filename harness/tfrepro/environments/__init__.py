"""Interpreters to run in: the user's own, or ones built with uv. docs/environments.md has the rules."""

from tfrepro.environments.cache import (
    CacheEntry,
    cache_entries,
    cache_root,
    downloads_folder,
    prune_cache,
    prune_downloads,
)
from tfrepro.environments.index import Release, releases
from tfrepro.environments.provider import provide, silent
from tfrepro.environments.spec import (
    DEFAULT,
    REPORTED,
    Needs,
    Spec,
    ambient,
    parse,
    parse_date,
    parse_with,
    pin,
    upgraded,
)
from tfrepro.environments.uv import BuildError
