"""Running trained models: the engine, prediction, search and scores."""
