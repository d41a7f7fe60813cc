"""Generated data for downstream tasks: domain adaptation and the 0-1 discrepancy."""
