"""An explanation in words: a sentence on where the trouble is, a table of the suspects, and notes."""

from tfrepro.reports.explanation.notes import advice, code, method
from tfrepro.reports.explanation.sentence import cause, doubt, foremost_place, where
from tfrepro.reports.explanation.suspects import DETAIL, details, name, table, units
