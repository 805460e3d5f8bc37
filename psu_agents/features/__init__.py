"""History features: the parts of ``agent.state`` that depend on no weight."""
