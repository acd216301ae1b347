"""Learn the secrets of a workload's source and settings, and remove them from text, source and records."""

from tfrepro.scrubbing.in_python import secrets_of_source
from tfrepro.scrubbing.in_settings import decode_settings, secrets_of_files, secrets_of_settings
from tfrepro.scrubbing.scrubber import SecretScrubber
