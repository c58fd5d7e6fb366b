"""`tfprep predict`: what an export answers for each image that some paths hold."""
