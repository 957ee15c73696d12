"""Where a search runs beside the caller: on kept processes, or on a Dask cluster."""
