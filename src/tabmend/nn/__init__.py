"""Building blocks of the neural networks: layers, noise, losses, devices and the training loop."""
