"""Pictures as tensors: filters, quality metrics and distortions."""
