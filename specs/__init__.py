"""The specs of the shipped ops. A formula in any spec may call these ops by name."""
