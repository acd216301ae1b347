"""A stored trouble as an upstream report: an issue, a standalone script, and the evidence."""

from tfrepro.reports.bundle.caveats import describe_left_out
from tfrepro.reports.bundle.contents import Bundle
from tfrepro.reports.bundle.output import ATTACHMENT_BYTES, reserve
