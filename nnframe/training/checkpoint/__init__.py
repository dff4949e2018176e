"""The Trainer's checkpoint file, and the parts of a run's state that it stores."""
