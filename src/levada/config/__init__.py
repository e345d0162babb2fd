"""From a pipeline file to a checked specification."""
