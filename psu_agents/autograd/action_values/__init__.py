"""The torch definition of the action-value network. A batch has a row for each stream."""
