"""Tables that stay where they are: folders of Parquet files, on a local disk or any fsspec store."""
