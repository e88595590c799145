"""`ray.tune.utils`."""

from tune.compat.ray import get as get_pinned_object
from tune.compat.ray import put as pin_in_object_store
from tune.compat.utils import date_str, flatten_dict, merge_dicts, unflatten_dict, validate_save_restore
