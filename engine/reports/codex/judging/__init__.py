"""What the model was told, compared with the recorded settings: the audit and the timeline."""
