"""One file for each trial method, named after it. Each defines one subclass of `Policy`."""
