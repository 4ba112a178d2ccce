"""Groups failures by cause, and finds what sets each group's runs apart from healthy ones."""
