"""What published and trained models say of themselves. Each reader gives `ModelConfig`s."""
