"""One function for each command, which does all of its work and prints nothing."""
