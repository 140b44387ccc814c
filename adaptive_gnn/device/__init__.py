"""What every layer needs of the machine: the mode of a call, streams and launches."""
