"""What turns a network for the next item into one for the next period: priors, and a loss of their own."""
