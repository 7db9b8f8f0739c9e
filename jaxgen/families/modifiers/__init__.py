"""What a trait can add to its family: heavy tails, a variance model, a Box-Cox scale, a mixture, pooled classes."""
