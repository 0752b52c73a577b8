"""The threads that take frames through a detector and a tracker, in order."""
