"""The cache: its layout, records, locks and images, and how it is listed and pruned."""
