"""Running agents, scoring their predictions, and plotting the results."""
