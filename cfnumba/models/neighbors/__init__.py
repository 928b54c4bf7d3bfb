"""What the models that compute their neighbours have in common."""
