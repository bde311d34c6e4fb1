"""The ONN paper's stages, and the gradient descent that they and fine-tuning use."""
