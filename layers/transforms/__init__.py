"""The transforms and their kernels. Users import them from `batchwell.transforms`."""
