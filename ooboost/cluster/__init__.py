"""Calls on the workers of a Dask cluster. It knows nothing of rows or trees."""

from ooboost.errors import import_extra

import_extra("distributed", "dask")
