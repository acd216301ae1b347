"""Changed results: what a workload computes differs between two sides. `owner` answers the protocol."""

from tfrepro.trouble.results.chance import ROUNDING, Judged, compare
from tfrepro.trouble.results.reading import counted, output_of
