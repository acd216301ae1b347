"""A search's answer: `word` puts it into words, and `show` and `markdown` lay those out."""

from tfrepro.reports.answer.layout import markdown, show
from tfrepro.reports.answer.wording import word
