"""The layouts in which a table can store formulations, and their detection. `detection.DETECTORS` lists them."""
