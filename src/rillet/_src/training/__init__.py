"""Training without Keras: TensorFlow 1's variable scopes, optimizers, losses, metrics and monitored sessions."""
