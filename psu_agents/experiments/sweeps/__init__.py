"""Parameter sweeps: planning their jobs, running them on workers, and tabulating the results."""
