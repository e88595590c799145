"""`ray.tune.utils.util`."""

from tune.compat.utils import date_str, flatten_dict, merge_dicts, unflatten_dict, validate_save_restore
