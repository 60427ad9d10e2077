"""Work on a Dask cluster. Only this package imports Dask, which is an optional extra."""
