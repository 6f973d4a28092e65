"""Where rows are kept: in memory, in files, in torch, on a cluster."""
