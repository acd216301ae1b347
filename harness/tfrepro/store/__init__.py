"""Runs on disk: a manifest, and one folder for each attempt."""

from tfrepro.store.codec import Unreadable, read_json, replace_file, write_json
from tfrepro.store.merge import merge
from tfrepro.store.reader import (
    ANSWER,
    CHECK,
    COMPARISON,
    MANIFEST,
    REDUCTION,
    SEARCH,
    SOURCES,
    TEXT,
    VERIFICATION,
    answered,
    attempt_files,
    attempt_folder,
    holds_run,
    load,
    load_code,
    load_file,
    load_modules,
    load_sources,
    load_timeline,
    source_file,
)
from tfrepro.store.rewriting import rewrite_texts
from tfrepro.store.secrets import scrubber_for_given, stored_secrets
from tfrepro.store.writer import Store, latest_folder, writing
