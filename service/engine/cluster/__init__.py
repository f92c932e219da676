"""Train, score and evaluate a folder on a Dask cluster. Dask is imported only when it is used."""
