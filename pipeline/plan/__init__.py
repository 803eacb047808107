"""A recipe's jobs, versions and expectations. No I/O."""
