"""Reading, checking and running any SavedModel. Only running it needs TensorFlow."""
