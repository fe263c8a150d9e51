"""What ParallelCluster's own logs say of a boot script, where no gate is installed."""
