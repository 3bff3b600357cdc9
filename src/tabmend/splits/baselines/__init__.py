"""Published split methods, for comparison. None of them guarantees that similar rows stay in one part."""
