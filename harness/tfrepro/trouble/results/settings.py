"""Find the arguments of Keras's classes that have other values on each side. No list of defaults is kept."""

from tfrepro.model import ChangedSetting, Record, Setting
from tfrepro.trouble.results.sample import outputs_of

# Values for which Keras 2 and 3 have different words.
_SYNONYMS = {'"auto"': '"sum_over_batch_size"', '"swish"': '"silu"'}

_Values = dict[tuple[str, str], dict[str, Setting]]  # by class and argument, and then by value


def changed_settings(old: Record, new: Record) -> tuple[ChangedSetting, ...]:
    """Each release makes inner layers of its own. So a value that only comes, or only goes, is no change."""
    old_values, new_values = _values(old), _values(new)
    changes = {}
    for (kind, argument), before in old_values.items():
        after = new_values.get((kind, argument), {})
        gone = [setting for value, setting in before.items() if value not in after]
        come = [setting for value, setting in after.items() if value not in before]
        for was, now in zip(gone, come, strict=False):
            if _is_tuple(was) != _is_tuple(now):  # Keras 2 spells out an axis of -1 when it builds a layer
                continue
            # A layer is made after the cell inside it, which has the same argument, and so replaces it here.
            change = ChangedSetting(kind, argument, was.value, now.value, now.where)
            changes[argument, was.value, now.value, now.where] = change
    return tuple(changes.values())


def _values(record: Record) -> _Values:
    values: _Values = {}
    for setting in outputs_of(record).settings:
        value = _SYNONYMS.get(setting.value, setting.value)
        values.setdefault((setting.kind, setting.argument), {})[value] = setting
    return values


def _is_tuple(setting: Setting) -> bool:
    return setting.value.startswith("(")
