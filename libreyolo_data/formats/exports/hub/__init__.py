"""Hugging Face's parquet files and image folders."""
