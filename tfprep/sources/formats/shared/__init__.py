"""What several formats share: arrays, containers, documents and drawn shapes."""
