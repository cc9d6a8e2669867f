"""`onepass bench`: every kernel beside the installed peers and the floor."""
