"""Reduce a script's source to the least that keeps its trouble. docs/shrink.md has the rules."""

from tfrepro.investigations.reduction.reducer import Reducer, reduce
