"""SavedModels, MetaGraphs and checkpoints."""
