"""What is drawn on an image: how records store it, how it follows the image, and which marks show it."""
