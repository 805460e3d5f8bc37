"""What a policy needs of a predictor, for any RL library: scaled features, and stateless steps."""
