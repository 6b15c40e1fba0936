"""What `write_configs.py` makes each bundle's configs from."""
