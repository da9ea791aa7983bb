"""The informed mark: a faint pattern for each recipient, read by subtracting the original. See docs/method.md."""
